#include "kernels/cuda/routing.h"

namespace shoal::cuda {

void Route(Queue& queue, View, DeviceSpan<const float>, const RoutingRule&, DeviceSpan<int32_t>,
           DeviceSpan<float>) {
  queue.Fail("Route has no CUDA kernel");
}

void CountRoutes(Queue& queue, DeviceSpan<const int32_t>, DeviceSpan<const float>,
                 DeviceSpan<uint64_t>) {
  queue.Fail("CountRoutes has no CUDA kernel");
}

}  // namespace shoal::cuda
