#ifndef SHOAL_KERNELS_CUDA_SAMPLING_H_
#define SHOAL_KERNELS_CUDA_SAMPLING_H_

#include "kernels/cuda/queue.h"
#include "kernels/sampling.h"

namespace shoal::cuda {

// kernels/device.h says what this does.
void Sample(Queue& queue, const SamplingBatch& batch, DeviceBytes workspace);

}  // namespace shoal::cuda

#endif  // SHOAL_KERNELS_CUDA_SAMPLING_H_
