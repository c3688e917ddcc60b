#ifndef SHOAL_CLI_DEVICES_H_
#define SHOAL_CLI_DEVICES_H_

#include <string>
#include <vector>

#include "absl/status/statusor.h"

namespace shoal {

// "cpu", or "cpu:N" for each NUMA node if this process may run on several.
std::vector<std::string> LocalDevices();

// For "cpu:N", confines this process to that node's CPUs, so that its memory is local too. Returns
// the name for OpenDevice.
absl::StatusOr<std::string> EnterDevice(const std::string& device);

}  // namespace shoal

#endif  // SHOAL_CLI_DEVICES_H_
