#include "kernels/cpu/topology.h"

#include <hwloc.h>
#include <hwloc/glibc-sched.h>

#include <algorithm>
#include <memory>

#include "common/host.h"

namespace shoal::cpu {
namespace {

cpu_set_t CpusOf(hwloc_topology_t topology, hwloc_obj_t object) {
  cpu_set_t cpus;
  hwloc_cpuset_to_glibc_sched_affinity(topology, object->cpuset, &cpus, sizeof(cpus));
  return cpus;
}

}  // namespace

Topology::Topology(const std::string& synthetic) {
  constexpr auto kFlags =
      HWLOC_TOPOLOGY_FLAG_IS_THISSYSTEM | HWLOC_TOPOLOGY_FLAG_RESTRICT_TO_CPUBINDING;
  loaded_ = hwloc_topology_init(&topology_) == 0 &&
            (synthetic.empty() ? hwloc_topology_set_flags(topology_, kFlags)
                               : hwloc_topology_set_synthetic(topology_, synthetic.c_str())) == 0 &&
            hwloc_topology_load(topology_) == 0;
}

Topology::~Topology() {
  if (topology_ != nullptr) hwloc_topology_destroy(topology_);
}

std::vector<cpu_set_t> Topology::Cores() const {
  std::vector<cpu_set_t> cores;
  hwloc_obj_t core = nullptr;
  while (loaded_ && (core = hwloc_get_next_obj_by_type(topology_, HWLOC_OBJ_CORE, core))) {
    cores.push_back(CpusOf(topology_, core));
  }
  return cores;
}

int Topology::ThreadsFor(int cpus) const {
  const auto cores = static_cast<int>(Cores().size());
  return cores > 0 ? std::min(cores, cpus) : cpus;
}

std::map<int, cpu_set_t> Topology::Nodes() const {
  std::map<int, cpu_set_t> nodes;
  std::vector<hwloc_obj_t> kept;
  hwloc_obj_t node = nullptr;
  while (loaded_ && (node = hwloc_get_next_obj_by_type(topology_, HWLOC_OBJ_NUMANODE, node))) {
    const bool shared = std::ranges::any_of(kept, [&](hwloc_obj_t other) {
      return hwloc_bitmap_intersects(other->cpuset, node->cpuset) != 0;
    });
    if (shared || hwloc_bitmap_iszero(node->cpuset) != 0) continue;
    kept.push_back(node);
    nodes[node->os_index] = CpusOf(topology_, node);
  }
  return nodes;
}

uint64_t Topology::CacheBytes() const {
  uint64_t bytes = 0;
  hwloc_obj_t cache = nullptr;
  while (loaded_ && (cache = hwloc_get_next_obj_by_type(topology_, HWLOC_OBJ_L3CACHE, cache))) {
    bytes += cache->attr->cache.size;
  }
  return bytes;
}

bool Topology::Bind(const cpu_set_t& cpus) const {
  const std::unique_ptr<hwloc_bitmap_s, void (*)(hwloc_bitmap_t)> set(hwloc_bitmap_alloc(),
                                                                      hwloc_bitmap_free);
  hwloc_cpuset_from_glibc_sched_affinity(topology_, set.get(), &cpus, sizeof(cpus));
  return hwloc_set_cpubind(topology_, set.get(), HWLOC_CPUBIND_PROCESS) == 0;
}

int DefaultThreads() { return Topology().ThreadsFor(UsableCpus()); }

}  // namespace shoal::cpu
