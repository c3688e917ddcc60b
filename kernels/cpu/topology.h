#ifndef SHOAL_KERNELS_CPU_TOPOLOGY_H_
#define SHOAL_KERNELS_CPU_TOPOLOGY_H_

#include <sched.h>

#include <cstdint>
#include <map>
#include <string>
#include <vector>

struct hwloc_topology;

namespace shoal::cpu {

// The CPUs that this process may run on, as hwloc sees them. Empty if it sees nothing.
class Topology {
 public:
  // Tests describe another host, such as "core:2 pu:2".
  explicit Topology(const std::string& synthetic = "");
  Topology(const Topology&) = delete;
  Topology& operator=(const Topology&) = delete;
  ~Topology();

  std::vector<cpu_set_t> Cores() const;
  // A thread for each core, up to `cpus`. Siblings share the vector units and the path to memory,
  // which are what limits the kernels.
  int ThreadsFor(int cpus) const;
  // By NUMA node. One that is only more memory for another's CPUs is left out.
  std::map<int, cpu_set_t> Nodes() const;
  // Of all the third-level caches together; zero if unknown.
  uint64_t CacheBytes() const;
  // Moves every thread of this process. If it fails, errno says why.
  bool Bind(const cpu_set_t& cpus) const;

 private:
  hwloc_topology* topology_ = nullptr;
  bool loaded_ = false;
};

// For the CPUs that this process may use.
int DefaultThreads();

}  // namespace shoal::cpu

#endif  // SHOAL_KERNELS_CPU_TOPOLOGY_H_
