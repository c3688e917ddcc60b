#ifndef SHOAL_KERNELS_HOST_SAMPLING_H_
#define SHOAL_KERNELS_HOST_SAMPLING_H_

#include "kernels/host_exp.h"
#include "kernels/sampling.h"

namespace shoal {

// Device::Sample, in host memory. It defines the result.
void SampleOnHost(const SamplingBatch& batch, ShiftedExp exp, DeviceBytes workspace);

}  // namespace shoal

#endif  // SHOAL_KERNELS_HOST_SAMPLING_H_
