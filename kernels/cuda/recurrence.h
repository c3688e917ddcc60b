#ifndef SHOAL_KERNELS_CUDA_RECURRENCE_H_
#define SHOAL_KERNELS_CUDA_RECURRENCE_H_

#include "kernels/api/operands.h"
#include "kernels/cuda/queue.h"

// kernels/api/device.h says what each of these does.
namespace shoal::cuda {

void CausalConv(Queue& queue, View x, DeviceSpan<const float> taps, int dilation,
                const RecurrentBatch& batch, View out);
void DeltaRule(Queue& queue, const DeltaRuleBatch& operands, const RecurrentBatch& batch);

}  // namespace shoal::cuda

#endif  // SHOAL_KERNELS_CUDA_RECURRENCE_H_
