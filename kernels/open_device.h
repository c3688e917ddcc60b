#ifndef SHOAL_KERNELS_OPEN_DEVICE_H_
#define SHOAL_KERNELS_OPEN_DEVICE_H_

#include <memory>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "kernels/device.h"

namespace shoal {

struct DeviceOptions {
  std::string device = "cpu";  // "cpu" or "cuda:N".
  int threads = 1;             // The caller's own thread counts as one.
  std::string kernels;         // One of CpuKernelSets(); empty for the fastest.
};

// Never falls back: what was asked for is opened, or the error says why it cannot be.
absl::StatusOr<std::unique_ptr<Device>> OpenDevice(const DeviceOptions& options);

// The kernel sets that this CPU can run, fastest first. The last is "reference".
std::vector<std::string> CpuKernelSets();

}  // namespace shoal

#endif  // SHOAL_KERNELS_OPEN_DEVICE_H_
