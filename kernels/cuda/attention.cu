#include "kernels/cuda/attention.h"

namespace shoal::cuda {

void StoreKv(Queue& queue, View, View, const PagedBatch&, const KvCache&) {
  queue.Fail("StoreKv has no CUDA kernel");
}

void Attend(Queue& queue, View, const PagedBatch&, const KvCache&, float, View, DeviceBytes) {
  queue.Fail("Attend has no CUDA kernel");
}

}  // namespace shoal::cuda
