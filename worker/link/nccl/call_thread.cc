#include "worker/link/nccl/call_thread.h"

#include <utility>

namespace shoal {

CallThread::CallThread() : thread_([this] { Run(); }) {}

CallThread::~CallThread() { Start(nullptr); }

void CallThread::Start(std::function<void()> call) {
  absl::MutexLock lock(&mutex_);
  call_ = std::move(call);
  busy_ = true;
}

bool CallThread::Await(absl::Time deadline) {
  absl::MutexLock lock(&mutex_);
  return mutex_.AwaitWithDeadline(absl::Condition(
                                      +[](bool* busy) { return !*busy; }, &busy_),
                                  deadline);
}

void CallThread::Run() {
  while (true) {
    mutex_.LockWhen(absl::Condition(&busy_));
    const std::function<void()> call = std::exchange(call_, nullptr);
    mutex_.Unlock();
    if (!call) return;
    call();
    absl::MutexLock lock(&mutex_);
    busy_ = false;
  }
}

}  // namespace shoal
