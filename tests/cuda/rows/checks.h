#ifndef SHOAL_TESTS_CUDA_ROWS_CHECKS_H_
#define SHOAL_TESTS_CUDA_ROWS_CHECKS_H_

#include <gtest/gtest.h>

#include <cstdint>
#include <memory>
#include <span>
#include <vector>

#include "kernels/open_device.h"
#include "tests/kernels/harness.h"

namespace shoal {

inline std::unique_ptr<Device> OpenCard() { return OpenDevice({.device = "cuda:0"}).value(); }
inline std::unique_ptr<Device> OpenReference() {
  return OpenDevice({.kernels = "reference"}).value();
}

// Arrays on a device, and what has been read back from them. A fault does not fail the test by
// itself, because a deleted barrier may cause one.
class Bench {
 public:
  explicit Bench(Device& device) : device(device) {}
  ~Bench() { Wait(); }

  template <typename T>
  DeviceSpan<T> Put(const std::vector<T>& values) {
    absl::StatusOr<Allocation> memory = device.Allocate(values.size() * sizeof(T));
    status_.Update(memory.status());
    if (values.empty() || !memory.ok()) return {};
    device.Upload(std::as_bytes(std::span(values)), memory->data());
    Wait();
    return {reinterpret_cast<T*>(arrays_.emplace_back(*std::move(memory)).data()), values.size()};
  }
  // All ones, which as floats or halves are NaN.
  template <typename T>
  DeviceSpan<T> Blank(size_t count) {
    return Put(std::vector(count * sizeof(T), std::byte{0xff})).template as<T>();
  }
  template <typename T>
  std::vector<T> Get(DeviceSpan<T> from) {
    std::vector<T> values(from.size);
    device.Download(from.template as<const std::byte>(),
                    reinterpret_cast<std::byte*>(values.data()));
    Wait();
    return values;
  }

  // These add to the results.
  void Keep(DeviceSpan<float> from) {
    for (const float value : Get(from)) results.push_back(value);
  }
  template <typename T>
  void Keep(DeviceSpan<T> from) {
    for (const uint8_t byte : Get(from.template as<uint8_t>())) results.push_back(byte);
  }

  testing::AssertionResult Healthy() const {
    return status_.ok() ? testing::AssertionSuccess() : testing::AssertionFailure() << status_;
  }

  Device& device;
  std::vector<float> results;

 private:
  void Wait() { status_.Update(device.Wait(device.Record(), absl::Minutes(5))); }

  std::vector<Allocation> arrays_;
  absl::Status status_;
};

// Whether `run` keeps the same results on `card` as on the reference device.
template <typename Run>
testing::AssertionResult MatchesReference(Device& card, Run run) {
  const std::unique_ptr<Device> reference = OpenReference();
  Bench expected(*reference);
  Bench actual(card);
  run(expected);
  run(actual);
  if (expected.results.empty()) return testing::AssertionFailure() << "nothing was kept";
  return actual.Healthy() ? SameBits(actual.results, expected.results) : actual.Healthy();
}

// Each is quick, and between them they need every barrier.
testing::AssertionResult SomeRowsMatch(Device& card);
testing::AssertionResult SomeAttentionMatches(Device& card);
testing::AssertionResult SomeSamplingMatches(Device& card);

}  // namespace shoal

#endif  // SHOAL_TESTS_CUDA_ROWS_CHECKS_H_
