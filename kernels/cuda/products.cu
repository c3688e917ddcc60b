#include "kernels/cuda/products.h"

namespace shoal::cuda {

void Embed(Queue& queue, const Matrix&, DeviceSpan<const int32_t>, float, View) {
  queue.Fail("Embed has no CUDA kernel");
}

void MatMul(Queue& queue, View, std::span<const Product>, DeviceBytes) {
  queue.Fail("MatMul has no CUDA kernel");
}

void Ffn(Queue& queue, View, const FfnShape&, const std::byte*, View, DeviceBytes) {
  queue.Fail("Ffn has no CUDA kernel");
}

void Quantize(Queue& queue, View, ActivationFormat, DeviceBytes) {
  queue.Fail("Quantize has no CUDA kernel");
}

void Experts(Queue& queue, const ExpertBatch&, DeviceBytes) {
  queue.Fail("Experts has no CUDA kernel");
}

void PackRows(DType, int, int, const std::byte*, std::byte*) {}

}  // namespace shoal::cuda
