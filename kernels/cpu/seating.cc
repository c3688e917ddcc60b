#include "kernels/cpu/seating.h"

#include <pthread.h>

#include <algorithm>
#include <map>
#include <numeric>

#include "absl/strings/str_cat.h"
#include "common/file.h"

namespace shoal::cpu {

std::vector<cpu_set_t> SeatsFor(int threads, const cpu_set_t& allowed, const std::string& root) {
  const bool by_cpu = CPU_COUNT(&allowed) == threads;
  std::map<std::string, cpu_set_t> by_name;
  for (int cpu = 0; cpu < CPU_SETSIZE; ++cpu) {
    if (!CPU_ISSET(cpu, &allowed)) continue;
    const std::string own = absl::StrCat(root, "/sys/devices/system/cpu/cpu", cpu);
    const std::string name =
        by_cpu ? own : ReadFile(own + "/topology/thread_siblings_list").value_or(own);
    cpu_set_t& seat = by_name[name];
    CPU_SET(cpu, &seat);
  }
  std::vector<cpu_set_t> seats;
  if (by_name.size() != threads) return seats;
  seats.reserve(threads);
  for (const auto& [name, seat] : by_name) seats.push_back(seat);
  return seats;
}

Seating::Seating(int threads) {
  cpu_set_t allowed;
  if (threads > 1 && sched_getaffinity(0, sizeof(allowed), &allowed) == 0)
    seats_ = SeatsFor(threads, allowed);
  taken_.reserve(seats_.size());
}

void Seating::Follow(std::span<std::thread> helpers) {
  if (seats_.empty()) return;
  const auto pin = [&](int helper) {
    // If that CPU has been taken away, the helper stays where it is.
    pthread_setaffinity_np(helpers[helper].native_handle(), sizeof(cpu_set_t),
                           &seats_[taken_[helper]]);
  };
  if (taken_.empty()) {
    taken_.resize(helpers.size());
    std::iota(taken_.begin(), taken_.end(), 1);
    for (int helper = 0; helper < taken_.size(); ++helper) pin(helper);
  }
  const int cpu = sched_getcpu();
  if (cpu < 0 || CPU_ISSET(cpu, &seats_[own_])) return;
  const auto displaced =
      std::ranges::find_if(taken_, [&](int seat) { return CPU_ISSET(cpu, &seats_[seat]); });
  if (displaced == taken_.end()) return;
  std::swap(*displaced, own_);
  pin(displaced - taken_.begin());
}

}  // namespace shoal::cpu
