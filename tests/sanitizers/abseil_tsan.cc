// The system's abseil is not instrumented, so ThreadSanitizer cannot see its locks. These take the
// place of its functions, for gRPC too: each calls the real one and says what order it gave.

#include <dlfcn.h>
#include <sanitizer/tsan_interface.h>

#include "absl/synchronization/mutex.h"
#include "absl/synchronization/notification.h"
#include "absl/time/clock.h"

namespace {

// Abseil's own definition of the function at `ours`.
template <typename Function>
Function* Hidden(const void* ours) {
  Dl_info info{};
  dladdr(ours, &info);
  return reinterpret_cast<Function*>(dlsym(RTLD_NEXT, info.dli_sname));
}

// Calls the function that the calling one hides. `Member` tells the callers apart.
template <auto Member, typename Result = void, typename... Arguments>
[[gnu::noinline]] Result Real(Arguments... arguments) {
  static auto* const real = Hidden<Result(Arguments...)>(__builtin_return_address(0));
  return real(arguments...);
}

// Readers leave their mark beside the writers', so that one reader does not order another.
void* WritersOf(const void* lock) { return const_cast<void*>(lock); }
void* ReadersOf(const void* lock) { return static_cast<char*>(WritersOf(lock)) + 1; }

void Acquire(const absl::Mutex* mutex) {
  __tsan_acquire(WritersOf(mutex));
  __tsan_acquire(ReadersOf(mutex));
}

// A wait gives up the mutex and takes it again.
class Released {
 public:
  explicit Released(absl::Mutex* mutex) : mutex_(mutex) { __tsan_release(mutex); }
  ~Released() { Acquire(mutex_); }

 private:
  absl::Mutex* mutex_;
};

// A waiter's condition is tested under the mutex by whichever thread is unlocking it.
class Watched {
 public:
  Watched(absl::Mutex* mutex, const absl::Condition& inner) : mutex_(mutex), inner_(inner) {}
  const absl::Condition* condition() const { return &outer_; }

 private:
  bool Test() const {
    __tsan_acquire(WritersOf(mutex_));
    const bool holds = inner_.Eval();
    __tsan_release(ReadersOf(mutex_));
    return holds;
  }

  absl::Mutex* mutex_;
  const absl::Condition& inner_;
  absl::Condition outer_{this, &Watched::Test};
};

// The flag that the inline HasBeenNotified reads, which follows the mutex.
void* FlagOf(const absl::Notification* notification) {
  return static_cast<char*>(WritersOf(notification)) + sizeof(absl::Mutex);
}

}  // namespace

void absl::Mutex::Lock() {
  Real<&Mutex::Lock>(this);
  Acquire(this);
}

bool absl::Mutex::TryLock() {
  const bool locked = Real<&Mutex::TryLock, bool>(this);
  if (locked) Acquire(this);
  return locked;
}

void absl::Mutex::Unlock() {
  __tsan_release(WritersOf(this));
  Real<&Mutex::Unlock>(this);
}

void absl::Mutex::ReaderLock() {
  Real<&Mutex::ReaderLock>(this);
  __tsan_acquire(WritersOf(this));
}

void absl::Mutex::ReaderUnlock() {
  __tsan_release(ReadersOf(this));
  Real<&Mutex::ReaderUnlock>(this);
}

void absl::Mutex::LockWhen(const Condition& cond) {
  Lock();
  Await(cond);
}

void absl::Mutex::Await(const Condition& cond) { AwaitWithDeadline(cond, InfiniteFuture()); }

bool absl::Mutex::AwaitWithTimeout(const Condition& cond, Duration timeout) {
  return AwaitWithDeadline(cond, Now() + timeout);
}

bool absl::Mutex::AwaitWithDeadline(const Condition& cond, Time deadline) {
  const Watched watched(this, cond);
  const Released released(this);
  return Real<&Mutex::AwaitWithDeadline, bool>(this, watched.condition(), deadline);
}

void absl::CondVar::Wait(Mutex* mu) { WaitWithDeadline(mu, InfiniteFuture()); }

bool absl::CondVar::WaitWithTimeout(Mutex* mu, Duration timeout) {
  return WaitWithDeadline(mu, Now() + timeout);
}

bool absl::CondVar::WaitWithDeadline(Mutex* mu, Time deadline) {
  const Released released(mu);
  return Real<&CondVar::WaitWithDeadline, bool>(this, mu, deadline);
}

void absl::Notification::Notify() {
  __tsan_release(FlagOf(this));
  Real<&Notification::Notify>(this);
}

void absl::Notification::WaitForNotification() const {
  WaitForNotificationWithDeadline(InfiniteFuture());
}

bool absl::Notification::WaitForNotificationWithTimeout(Duration timeout) const {
  return WaitForNotificationWithDeadline(Now() + timeout);
}

bool absl::Notification::WaitForNotificationWithDeadline(Time deadline) const {
  const bool notified = Real<&Notification::WaitForNotificationWithDeadline, bool>(this, deadline);
  if (notified) __tsan_acquire(FlagOf(this));
  return notified;
}
