#include "cli/devices.h"

#include <hwloc.h>

#include <algorithm>
#include <map>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "common/file.h"

namespace shoal {
namespace {

class Topology {
 public:
  Topology() {
    loaded_ =
        hwloc_topology_init(&topology_) == 0 &&
        hwloc_topology_set_flags(topology_, HWLOC_TOPOLOGY_FLAG_IS_THISSYSTEM |
                                                HWLOC_TOPOLOGY_FLAG_RESTRICT_TO_CPUBINDING) == 0 &&
        hwloc_topology_load(topology_) == 0;
  }
  Topology(const Topology&) = delete;
  Topology& operator=(const Topology&) = delete;
  ~Topology() {
    if (topology_ != nullptr) hwloc_topology_destroy(topology_);
  }

  // By device name. A node that is only more memory for another's CPUs is left out.
  std::map<std::string, hwloc_const_cpuset_t> Nodes() const {
    std::map<std::string, hwloc_const_cpuset_t> nodes;
    hwloc_obj_t node = nullptr;
    while (loaded_ && (node = hwloc_get_next_obj_by_type(topology_, HWLOC_OBJ_NUMANODE, node))) {
      const bool shared = std::any_of(nodes.begin(), nodes.end(), [&](const auto& other) {
        return hwloc_bitmap_intersects(other.second, node->cpuset) != 0;
      });
      if (!shared && hwloc_bitmap_iszero(node->cpuset) == 0) {
        nodes[absl::StrCat("cpu:", node->os_index)] = node->cpuset;
      }
    }
    return nodes;
  }

  bool Bind(hwloc_const_cpuset_t cpus) const {
    return hwloc_set_cpubind(topology_, cpus, HWLOC_CPUBIND_PROCESS) == 0;
  }

 private:
  hwloc_topology_t topology_ = nullptr;
  bool loaded_ = false;
};

}  // namespace

std::vector<std::string> LocalDevices() {
  std::vector<std::string> devices;
  const Topology topology;
  for (const auto& [name, cpus] : topology.Nodes()) devices.push_back(name);
  return devices.size() > 1 ? devices : std::vector<std::string>{"cpu"};
}

absl::StatusOr<std::string> EnterDevice(const std::string& device) {
  if (!device.starts_with("cpu:")) return device;
  const Topology topology;
  const auto nodes = topology.Nodes();
  if (!nodes.contains(device)) {
    return absl::InvalidArgumentError(absl::StrCat(
        "there is no device ", device, "; this host has ", absl::StrJoin(LocalDevices(), ", ")));
  }
  if (!topology.Bind(nodes.at(device))) return ErrnoError("cannot move to " + device);
  return "cpu";
}

}  // namespace shoal
