#ifndef SHOAL_TESTS_KERNELS_HARNESS_H_
#define SHOAL_TESTS_KERNELS_HARNESS_H_

#include <gtest/gtest.h>

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <functional>
#include <memory>
#include <span>
#include <vector>

#include "kernels/api/device.h"

namespace shoal {

// Host memory, filled with NaN, that ends at an unreadable page: going past it crashes the test.
std::shared_ptr<std::byte> GuardedMemory(size_t bytes);

template <typename T>
class Guarded {
 public:
  explicit Guarded(size_t size) : memory_(GuardedMemory(size * sizeof(T))), size_(size) {}
  explicit Guarded(const std::vector<T>& values) : Guarded(values.size()) {
    std::copy(values.begin(), values.end(), data());
  }

  T* data() const { return reinterpret_cast<T*>(memory_.get()); }
  DeviceSpan<T> span() const { return {data(), size_}; }
  View view(int rows, int heads, int cols) const { return View::Dense(data(), rows, heads, cols); }
  std::vector<T> values() const { return {data(), data() + size_}; }

 private:
  std::shared_ptr<std::byte> memory_;
  size_t size_;
};

// Fails the test if any thread calls operator new during its life.
class NoAllocations {
 public:
  NoAllocations();
  // Only if `device` computes on the host: a card's queue and its emulator do allocate.
  explicit NoAllocations(const Device& device);
  ~NoAllocations();

 private:
  int64_t before_;
  bool checks_ = true;
};

// The reference, then every other kernel set with one, two and three threads.
std::vector<std::unique_ptr<Device>> OpenAllDevices();

// Any NaN equals any other.
testing::AssertionResult SameBits(std::span<const float> actual, std::span<const float> expected);

class DeviceTest : public testing::Test {
 protected:
  // Expects the same bits from every device, and returns them.
  std::vector<float> OnEveryDevice(const std::function<std::vector<float>(Device&)>& run);

  // Pins all that OnEveryDevice has returned, so that no host, compiler or edit changes it unseen.
  void ExpectDigest(uint64_t expected) const;

  std::vector<std::unique_ptr<Device>> devices_ = OpenAllDevices();

 private:
  uint64_t digest_ = 0;
};

// Loads rows in two calls, as a loader with a small buffer does.
void LoadInPieces(Device& device, const Matrix& matrix, std::span<const std::byte> rows);

// A square matrix whose row N repeats the byte N, which gives it the extreme codes and scales.
inline constexpr int kExtremeSize = 256;
std::vector<std::byte> ExtremeRows(DType type);

// As a cache of this type holds them.
std::vector<float> Rounded(KvType type, const std::vector<float>& values);
std::vector<float> Decoded(DType type, const std::vector<std::byte>& blocks);

}  // namespace shoal

#endif  // SHOAL_TESTS_KERNELS_HARNESS_H_
