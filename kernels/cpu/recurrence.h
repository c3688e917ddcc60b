#ifndef SHOAL_KERNELS_CPU_RECURRENCE_H_
#define SHOAL_KERNELS_CPU_RECURRENCE_H_

#include "kernels/api/operands.h"
#include "kernels/cpu/kernel_set.h"
#include "kernels/cpu/thread_pool.h"

// Device::CausalConv and Device::DeltaRule, on a pool's threads.
namespace shoal::cpu {

void CausalConv(const KernelSet& kernels, ThreadPool& pool, View x, DeviceSpan<const float> taps,
                int dilation, const RecurrentBatch& batch, View out);
void DeltaRule(const KernelSet& kernels, ThreadPool& pool, const DeltaRuleBatch& operands,
               const RecurrentBatch& batch);

}  // namespace shoal::cpu

#endif  // SHOAL_KERNELS_CPU_RECURRENCE_H_
