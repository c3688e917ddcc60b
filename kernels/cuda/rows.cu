#include "kernels/cuda/rows.h"

namespace shoal::cuda {

void Checksum(Queue& queue, DeviceSpan<const std::byte>, uint64_t, uint64_t*) {
  queue.Fail("Checksum has no CUDA kernel");
}

void FlagNotFinite(Queue& queue, View, DeviceSpan<int32_t>) {
  queue.Fail("FlagNotFinite has no CUDA kernel");
}

void CopyRows(Queue& queue, const std::byte*, DeviceSpan<const int32_t>, std::byte*,
              DeviceSpan<const int32_t>, int, size_t) {
  queue.Fail("CopyRows has no CUDA kernel");
}

void Copy(Queue& queue, View, View) { queue.Fail("Copy has no CUDA kernel"); }

void RmsNorm(Queue& queue, View, DeviceSpan<const float>, float, View) {
  queue.Fail("RmsNorm has no CUDA kernel");
}

void AddScaled(Queue& queue, View, float, View) { queue.Fail("AddScaled has no CUDA kernel"); }

void Rope(Queue& queue, View, DeviceSpan<const float>, RopePairing) {
  queue.Fail("Rope has no CUDA kernel");
}

void Combine(Queue& queue, DeviceSpan<const uint16_t>, DeviceSpan<const float>, int, float, View) {
  queue.Fail("Combine has no CUDA kernel");
}

}  // namespace shoal::cuda
