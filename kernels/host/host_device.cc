#include "kernels/host/host_device.h"

#include <sys/mman.h>
#include <unistd.h>

#include <algorithm>
#include <chrono>
#include <cmath>
#include <cstdint>
#include <cstdlib>
#include <limits>
#include <utility>

#include "absl/strings/str_cat.h"
#include "common/host.h"
#include "common/rounding.h"
#include "common/status_macros.h"
#include "kernels/api/shapes.h"
#include "kernels/host/host_sampling.h"
#include "kernels/quant/activations.h"
#include "kernels/quant/rows_to_load.h"
#include "kernels/self_test/checksum.h"

namespace shoal {
namespace {

// Aligned so that all of it can use huge pages. The system backs it only as it is touched.
std::byte* MapHugePages(size_t bytes) {
  if (bytes > std::numeric_limits<size_t>::max() / 2) return nullptr;
  const size_t kept = RoundUp<size_t>(bytes, sysconf(_SC_PAGESIZE));
  void* mapping = mmap(nullptr, kept + kHugePageBytes, PROT_READ | PROT_WRITE,
                       MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  if (mapping == MAP_FAILED) return nullptr;
  const size_t skipped = -reinterpret_cast<uintptr_t>(mapping) % kHugePageBytes;
  std::byte* data = static_cast<std::byte*>(mapping) + skipped;
  if (skipped > 0) munmap(mapping, skipped);
  munmap(data + kept, kHugePageBytes - skipped);
  madvise(data, kept, MADV_HUGEPAGE);  // Only a hint: small pages work too.
  return data;
}

}  // namespace

absl::StatusOr<Allocation> HostDevice::Allocate(size_t bytes) {
  if (bytes == 0) return Allocation();
  if (bytes < kHugePageBytes) {
    if (void* data = std::aligned_alloc(kDeviceAlignment, RoundUp(bytes, kDeviceAlignment))) {
      return Allocation(static_cast<std::byte*>(data), bytes,
                        [](std::byte* at, size_t) { std::free(at); });
    }
  } else if (std::byte* data = MapHugePages(bytes)) {
    return Allocation(data, bytes, [](std::byte* at, size_t size) { munmap(at, size); });
  }
  return absl::ResourceExhaustedError(
      absl::StrCat("cannot allocate ", bytes, " bytes of host memory"));
}

absl::StatusOr<uint64_t> HostDevice::LoadRows(const Matrix& matrix, int first_row,
                                              std::span<const std::byte> rows) {
  SHOAL_ASSIGN_OR_RETURN(const int count, CountRowsToLoad(matrix, first_row, rows.size()));
  const size_t row_bytes = FileRowBytes(matrix.type, matrix.cols);
  const size_t offset = first_row * row_bytes;
  PackRows(matrix.type, count, matrix.cols, rows.data(), matrix.data + offset);
  // They are still in the cache, so a later look at the memory is a test of it.
  return ChecksumOf({matrix.data + offset, RoundUp<size_t>(count, kRowGroup) * row_bytes},
                    offset / sizeof(uint64_t));
}

void HostDevice::Upload(std::span<const std::byte> from, std::byte* to) {
  std::copy_n(from.data(), from.size(), to);
}

void HostDevice::Download(DeviceSpan<const std::byte> from, std::byte* to) {
  std::copy_n(from.data, from.size, to);
}

void HostDevice::Lap(uint64_t* last, uint64_t* total) {
  const std::chrono::nanoseconds now = std::chrono::steady_clock::now().time_since_epoch();
  *total += now.count() - std::exchange(*last, now.count());
}

void HostDevice::Checksum(DeviceSpan<const std::byte> bytes, uint64_t first_word, uint64_t* sum) {
  *sum += ChecksumOf({bytes.data, bytes.size}, first_word);
}

void HostDevice::FlagNotFinite(View x, DeviceSpan<int32_t> flags) {
  for (int row = 0; row < x.rows; ++row) {
    flags.data[row] = 0;
    for (int head = 0; head < x.heads; ++head) {
      if (LargestMagnitudeBits(x.at(row, head), x.cols) >= kInfinityBits) flags.data[row] = 1;
    }
  }
}

void HostDevice::CopyRows(const std::byte* from, DeviceSpan<const int32_t> from_rows, std::byte* to,
                          DeviceSpan<const int32_t> to_rows, int count, size_t row_bytes) {
  for (int i = 0; i < count; ++i) {
    std::copy_n(from + (from_rows.empty() ? i : from_rows.data[i]) * row_bytes, row_bytes,
                to + (to_rows.empty() ? i : to_rows.data[i]) * row_bytes);
  }
}

void HostDevice::Copy(View from, View to) {
  for (int row = 0; row < from.rows; ++row) {
    for (int head = 0; head < from.heads; ++head) {
      std::copy_n(from.at(row, head), from.cols, to.at(row, head));
    }
  }
}

void HostDevice::CountRoutes(DeviceSpan<const int32_t> routes, DeviceSpan<const float> weights,
                             DeviceSpan<uint64_t> counts) {
  for (size_t i = 0; i < routes.size; ++i) {
    if (!std::isnan(weights.data[i])) ++counts.data[routes.data[i]];
  }
}

void HostDevice::Sample(const SamplingBatch& batch, DeviceBytes workspace) {
  SampleOnHost(batch, exp_, workspace);
}

}  // namespace shoal
