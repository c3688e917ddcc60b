#ifndef SHOAL_KERNELS_HOST_SAMPLING_H_
#define SHOAL_KERNELS_HOST_SAMPLING_H_

#include <span>

#include "kernels/host_exp.h"
#include "kernels/sampling.h"

namespace shoal {

// Multiplies in place. False if any product is not finite.
bool ScaleLogits(std::span<float> logits, float scale);

// Device::Sample, in host memory. It defines the result.
void SampleOnHost(const SamplingBatch& batch, ShiftedExp exp, DeviceBytes workspace);

}  // namespace shoal

#endif  // SHOAL_KERNELS_HOST_SAMPLING_H_
