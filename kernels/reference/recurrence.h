#ifndef SHOAL_KERNELS_REFERENCE_RECURRENCE_H_
#define SHOAL_KERNELS_REFERENCE_RECURRENCE_H_

#include "kernels/api/operands.h"

// Device::CausalConv and Device::DeltaRule.
namespace shoal::reference {

void CausalConv(View x, DeviceSpan<const float> taps, int dilation, const RecurrentBatch& batch,
                View out);
void DeltaRule(const DeltaRuleBatch& operands, const RecurrentBatch& batch);

}  // namespace shoal::reference

#endif  // SHOAL_KERNELS_REFERENCE_RECURRENCE_H_
