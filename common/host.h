#ifndef SHOAL_COMMON_HOST_H_
#define SHOAL_COMMON_HOST_H_

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <string>

// What this process may use of its host. `root` prefixes /proc and /sys, for tests.
namespace shoal {

// A transparent huge page, where small pages are 4 KiB.
inline constexpr size_t kHugePageBytes = size_t{2} << 20;

// The CPUs in its affinity mask, capped by the quota of its cgroup and of every parent.
int UsableCpus(const std::string& root = "");

// Free memory, capped by its cgroups' limits. Page cache counts as free.
uint64_t AvailableMemory(const std::string& root = "");

// What is available, less room for the processes themselves and for the rest of the host.
inline uint64_t PlannableMemory(uint64_t available = AvailableMemory()) {
  return available - std::min(available / 2, available / 32 + (uint64_t{192} << 20));
}

struct ProcessMemory {
  uint64_t resident;
  uint64_t peak;
};
ProcessMemory OwnMemory();

std::string HostName();

// Equal for processes that can open each other's memory files and that share a network.
std::string SharedMemoryDomain();

}  // namespace shoal

#endif  // SHOAL_COMMON_HOST_H_
