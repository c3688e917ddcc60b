#include "kernels/cpu/thread_pool.h"

#include <chrono>
#include <system_error>
#include <utility>

#include "absl/memory/memory.h"
#include "absl/strings/str_cat.h"
#include "common/rounding.h"

namespace shoal::cpu {
namespace {

// Handing work to another core and back costs about as much as touching this many numbers.
constexpr int64_t kSmallestSharedWork = 32768;
// Each claim restarts a stream of reads. A core at a third of the mean speed still ends in time.
constexpr int kClaimDivisor = 3;

}  // namespace

absl::StatusOr<std::unique_ptr<ThreadPool>> ThreadPool::Start(int threads) {
  auto pool = absl::WrapUnique(new ThreadPool(threads));
  try {
    for (int i = 1; i < threads; ++i) pool->helpers_.emplace_back(&ThreadPool::Help, pool.get(), i);
  } catch (const std::system_error& error) {
    return absl::ResourceExhaustedError(
        absl::StrCat("cannot start ", threads, " threads: ", error.what()));
  }
  return pool;
}

ThreadPool::~ThreadPool() {
  stopping_ = true;
  WakeSleepers();
  for (std::thread& helper : helpers_) helper.join();
}

void ThreadPool::RunErased(int64_t tasks, int64_t work, Call call, const void* context) {
  const bool shared = !helpers_.empty() && tasks > 1 && work >= kSmallestSharedWork;
  counts_.barriers += shared;
  counts_.work += work;
  counts_.serial_work += shared ? 0 : work;
  counts_.longest_work += shared ? work / tasks * CeilDiv<int64_t>(tasks, threads()) : work;
  if (!shared) {
    call(context, 0, tasks, 0);
    return;
  }
  const auto start = std::chrono::steady_clock::now();
  pinning_.Follow(helpers_);
  call_ = call;
  context_ = context;
  for (int i = 0; i < threads(); ++i) {
    stretches_[i].next.store(tasks * i / threads(), std::memory_order_relaxed);
    stretches_[i].end = tasks * (i + 1) / threads();
  }
  state_ += kJobUnit + kOpen;
  WakeSleepers();
  RunTasks(0);
  state_ -= kOpen;
  while (!caller_spinner_.Until([this] { return state_ % kOpen == 0; })) {
    std::this_thread::sleep_for(std::chrono::microseconds(20));  // The helper needs this core.
  }
  counts_.shared_time += std::chrono::steady_clock::now() - start;
}

void ThreadPool::RunTasks(int thread) {
  const Call call = call_;
  const void* context = context_;
  for (int i = 0; i < threads(); ++i) {
    Stretch& stretch = stretches_[(thread + i) % threads()];
    int64_t task = stretch.next.load(std::memory_order_relaxed);
    while (task < stretch.end) {
      // Claims shrink with what is left: few of them, and an even finish.
      const int64_t end = task + 1 + (stretch.end - task) / kClaimDivisor;
      if (!stretch.next.compare_exchange_weak(task, end, std::memory_order_relaxed)) continue;
      call(context, std::exchange(task, end), end, thread);
    }
  }
}

void ThreadPool::Help(int thread) {
  Spinner spinner;
  for (uint64_t job = 0; !stopping_; AwaitJobAfter(job, spinner)) {
    uint64_t state = state_;
    while ((state & kOpen) != 0 && !state_.compare_exchange_weak(state, state + 1)) {
    }
    job = state / kJobUnit;
    if ((state & kOpen) == 0) continue;
    RunTasks(thread);
    --state_;
  }
}

void ThreadPool::AwaitJobAfter(uint64_t job, Spinner& spinner) {
  const auto arrived = [&] { return state_ / kJobUnit != job || stopping_; };
  if (spinner.Until(arrived)) return;
  const absl::MutexLock lock(&mutex_);
  ++sleepers_;
  while (!arrived()) wake_.Wait(&mutex_);
  --sleepers_;
}

void ThreadPool::WakeSleepers() {
  if (sleepers_ == 0) return;
  const absl::MutexLock lock(&mutex_);
  wake_.SignalAll();
}

}  // namespace shoal::cpu
