#include "tests/kernels/harness.h"

#include <sys/mman.h>
#include <unistd.h>

#include <cmath>
#include <cstring>
#include <new>
#include <string>

#include "common/rounding.h"
#include "kernels/api/open_device.h"
#include "kernels/api/shapes.h"
#include "kernels/arithmetic.h"
#include "kernels/quant/row_codec.h"
#include "kernels/self_test/random_rows.h"
#include "tests/support/allocation_counter.h"

namespace shoal {

std::shared_ptr<std::byte> GuardedMemory(size_t bytes) {
  const size_t page = sysconf(_SC_PAGESIZE);
  const size_t usable = RoundUp(bytes, page);
  void* mapping =
      mmap(nullptr, usable + page, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  if (mapping == MAP_FAILED) throw std::bad_alloc();
  std::memset(mapping, 0xff, usable);
  std::byte* end = static_cast<std::byte*>(mapping) + usable;
  EXPECT_EQ(mprotect(end, page, PROT_NONE), 0);
  return {end - bytes, [=](std::byte*) { munmap(mapping, usable + page); }};
}

NoAllocations::NoAllocations() : before_(AllocationCount()) {}

NoAllocations::NoAllocations(const Device& device)
    : before_(AllocationCount()), checks_(!device.info().card) {}

NoAllocations::~NoAllocations() {
  const int64_t made = AllocationCount() - before_;
  EXPECT_EQ(checks_ ? made : 0, 0);
}

std::vector<std::unique_ptr<Device>> OpenAllDevices() {
  std::vector<std::unique_ptr<Device>> devices;
  devices.push_back(OpenDevice({.kernels = "reference"}).value());
  for (const std::string& kernels : CpuKernelSets()) {
    for (int threads = 1; threads <= 3 && kernels != "reference"; ++threads) {
      devices.push_back(OpenDevice({.threads = threads, .kernels = kernels}).value());
    }
  }
  return devices;
}

testing::AssertionResult SameBits(std::span<const float> actual, std::span<const float> expected) {
  if (actual.size() != expected.size()) return testing::AssertionFailure() << "sizes differ";
  for (size_t i = 0; i < actual.size(); ++i) {
    if (BitsOf(actual[i]) == BitsOf(expected[i]) ||
        (std::isnan(actual[i]) && std::isnan(expected[i])))
      continue;
    return testing::AssertionFailure()
           << "value " << i << " is " << actual[i] << ", not " << expected[i];
  }
  return testing::AssertionSuccess();
}

std::vector<float> DeviceTest::OnEveryDevice(
    const std::function<std::vector<float>(Device&)>& run) {
  std::vector<float> expected = run(*devices_[0]);
  for (size_t i = 1; i < devices_.size(); ++i) {
    const DeviceInfo& info = devices_[i]->info();
    EXPECT_TRUE(SameBits(run(*devices_[i]), expected))
        << info.kernels << ", " << info.threads << " threads";
  }
  for (float value : expected)
    digest_ = digest_ * 1000003 + (std::isnan(value) ? 1 : BitsOf(value));
  return expected;
}

void DeviceTest::ExpectDigest(uint64_t expected) const {
  EXPECT_EQ(digest_, expected)
      << "The reference's bits changed. If that is meant, raise kArithmeticVersion.";
}

void LoadInPieces(Device& device, const Matrix& matrix, std::span<const std::byte> rows) {
  const int middle = matrix.rows / 2 / kRowGroup * kRowGroup;
  const size_t bytes = middle * FileRowBytes(matrix.type, matrix.cols);
  EXPECT_EQ(device.LoadRows(matrix, middle, rows.subspan(bytes)).status(), absl::OkStatus());
  EXPECT_EQ(device.LoadRows(matrix, 0, rows.first(bytes)).status(), absl::OkStatus());
}

std::vector<std::byte> ExtremeRows(DType type) {
  const size_t row_bytes = FileRowBytes(type, kExtremeSize);
  const size_t block_bytes = InfoOf(type).block_bytes;
  std::vector<std::byte> rows(kExtremeSize * row_bytes);
  for (size_t at = 0; at < rows.size(); at += block_bytes) {
    std::memset(&rows[at], static_cast<int>(at / row_bytes), block_bytes);
    SetBlockScale(type, 1, &rows[at]);
  }
  return rows;
}

std::vector<float> Rounded(KvType type, const std::vector<float>& values) {
  std::vector<std::byte> blocks(FileRowBytes(StorageType(type), values.size()));
  EncodeRow(StorageType(type), values, blocks.data());
  return Decoded(StorageType(type), blocks);
}

std::vector<float> Decoded(DType type, const std::vector<std::byte>& blocks) {
  std::vector<float> values(blocks.size() / InfoOf(type).block_bytes * InfoOf(type).block_values);
  DecodeRow(type, blocks.data(), values);
  return values;
}

}  // namespace shoal
