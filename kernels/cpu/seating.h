#ifndef SHOAL_KERNELS_CPU_SEATING_H_
#define SHOAL_KERNELS_CPU_SEATING_H_

#include <sched.h>

#include <span>
#include <string>
#include <thread>
#include <vector>

namespace shoal::cpu {

// A seat for each thread: one of the `allowed` CPUs, or one of their cores. None if the threads do
// not fill either, since the host may then be shared. `root` prefixes /sys, for tests.
std::vector<cpu_set_t> SeatsFor(int threads, const cpu_set_t& allowed,
                                const std::string& root = "");

// Pins each helper of a pool to a seat of its own: the system can leave a woken thread on its
// waker's core for milliseconds. The pool's caller stays free, since the threads that it starts
// would inherit its pin, and has whichever seat it is found on.
class Seating {
 public:
  // For the CPUs that the calling thread may use.
  explicit Seating(int threads);

  // Called by the caller before each job. Costs nothing unless it has moved.
  void Follow(std::span<std::thread> helpers);

 private:
  std::vector<cpu_set_t> seats_;
  std::vector<int> taken_;  // By helper: its seat. Empty until they are pinned.
  int own_ = 0;
};

}  // namespace shoal::cpu

#endif  // SHOAL_KERNELS_CPU_SEATING_H_
