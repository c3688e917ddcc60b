#ifndef SHOAL_KERNELS_CPU_CPU_DEVICE_H_
#define SHOAL_KERNELS_CPU_CPU_DEVICE_H_

#include <memory>

#include "absl/status/statusor.h"
#include "kernels/api/device.h"
#include "kernels/cpu/kernel_set.h"
#include "kernels/cpu/thread_pool.h"

namespace shoal::cpu {

absl::StatusOr<std::unique_ptr<Device>> MakeCpuDevice(const KernelSet& kernels, int threads);
std::unique_ptr<Device> MakeCpuDevice(const KernelSet& kernels, std::unique_ptr<ThreadPool> pool);

}  // namespace shoal::cpu

#endif  // SHOAL_KERNELS_CPU_CPU_DEVICE_H_
