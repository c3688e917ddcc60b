#ifndef SHOAL_KERNELS_CUDA_PORTABLE_H_
#define SHOAL_KERNELS_CUDA_PORTABLE_H_

#include <cstddef>

#include "kernels/cuda/queue.h"

namespace shoal::cuda {

// `kind` is the operation's index in a PortableOp.
void RunPortable(Queue& queue, size_t kind, const void* op);

}  // namespace shoal::cuda

#endif  // SHOAL_KERNELS_CUDA_PORTABLE_H_
