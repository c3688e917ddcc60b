#ifndef SHOAL_KERNELS_CUDA_LAP_H_
#define SHOAL_KERNELS_CUDA_LAP_H_

#include <cstdint>

#include "kernels/cuda/queue.h"

namespace shoal::cuda {

void Lap(Queue& queue, uint64_t* last, uint64_t* total);

}  // namespace shoal::cuda

#endif  // SHOAL_KERNELS_CUDA_LAP_H_
