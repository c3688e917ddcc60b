#ifndef SHOAL_KERNELS_CPU_THREAD_POOL_H_
#define SHOAL_KERNELS_CPU_THREAD_POOL_H_

#include <atomic>
#include <chrono>
#include <cstdint>
#include <memory>
#include <thread>
#include <vector>

#include "absl/base/thread_annotations.h"
#include "absl/status/statusor.h"
#include "absl/synchronization/mutex.h"
#include "common/spinner.h"
#include "kernels/cpu/pinning.h"

namespace shoal::cpu {

// Runs numbered tasks on the caller's thread and on helpers. Each thread starts on its own stretch
// of tasks, so that it reads memory in order, then takes from the others'. The caller waits only
// for helpers that have begun, so a sleeping or descheduled one delays nothing. Idle helpers yield
// for a moment, then sleep. Use a pool from one thread at a time.
class ThreadPool {
 public:
  // Of all jobs so far, in Run's units of work.
  struct Counts {
    int64_t barriers = 0;
    double work = 0;
    double serial_work = 0;   // Of jobs that were not shared.
    double longest_work = 0;  // Of the busiest thread in each job, if threads are equally fast.
    std::chrono::steady_clock::duration shared_time = {};
  };

  // `threads` counts the caller.
  static absl::StatusOr<std::unique_ptr<ThreadPool>> Start(int threads);
  ~ThreadPool();

  int threads() const { return static_cast<int>(stretches_.size()); }
  const Counts& counts() const { return counts_; }

  // Calls function(task, thread) for each task and returns when all are done. `work` is a rough
  // count of the numbers touched: a small job is not worth sharing. Allocates nothing.
  template <typename Function>
  void Run(int64_t tasks, int64_t work, const Function& function) {
    RunRanges(tasks, work, [&](int64_t first, int64_t end, int thread) {
      for (int64_t task = first; task < end; ++task) function(task, thread);
    });
  }

  // As Run, with function(first, end, thread) for each range of tasks that a thread claims.
  // With no tasks, the range is empty.
  template <typename Function>
  void RunRanges(int64_t tasks, int64_t work, const Function& function) {
    const auto call = [](const void* context, int64_t first, int64_t end, int thread) {
      (*static_cast<const Function*>(context))(first, end, thread);
    };
    RunErased(tasks, work, call, &function);
  }

 private:
  using Call = void (*)(const void* context, int64_t first, int64_t end, int thread);

  struct alignas(128) Stretch {
    std::atomic<int64_t> next = 0;
    int64_t end = 0;
  };

  explicit ThreadPool(int threads) : stretches_(threads), pinning_(threads) {}

  void RunErased(int64_t tasks, int64_t work, Call call, const void* context);
  void RunTasks(int thread);
  void Help(int thread);
  void AwaitJobAfter(uint64_t job, Spinner& spinner) ABSL_LOCKS_EXCLUDED(mutex_);
  void WakeSleepers() ABSL_LOCKS_EXCLUDED(mutex_);

  // state_ is the job's number, whether helpers may still join it, and how many are in it.
  static constexpr uint64_t kOpen = uint64_t{1} << 16;
  static constexpr uint64_t kJobUnit = kOpen << 1;
  alignas(128) std::atomic<uint64_t> state_ = 0;
  // Written only while the job is closed and empty.
  Call call_ = nullptr;
  const void* context_ = nullptr;
  std::vector<Stretch> stretches_;

  ThreadPinning pinning_;
  Spinner caller_spinner_;
  Counts counts_;
  std::atomic<bool> stopping_ = false;
  std::atomic<int> sleepers_ = 0;
  absl::Mutex mutex_;
  absl::CondVar wake_;
  std::vector<std::thread> helpers_;
};

}  // namespace shoal::cpu

#endif  // SHOAL_KERNELS_CPU_THREAD_POOL_H_
