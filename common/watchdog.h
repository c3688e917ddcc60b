#ifndef SHOAL_COMMON_WATCHDOG_H_
#define SHOAL_COMMON_WATCHDOG_H_

#include <functional>
#include <thread>
#include <utility>

#include "absl/synchronization/notification.h"
#include "absl/time/time.h"

namespace shoal {

// Calls `bark` on a thread of its own after every `period`, until destroyed. It gives a deadline to
// a blocking call that has none, such as the first read of a long-lived stream.
class Watchdog {
 public:
  Watchdog(absl::Duration period, std::function<void()> bark)
      : thread_([this, period, bark = std::move(bark)] {
          while (!done_.WaitForNotificationWithTimeout(period)) bark();
        }) {}
  ~Watchdog() { done_.Notify(); }

 private:
  absl::Notification done_;
  std::jthread thread_;
};

}  // namespace shoal

#endif  // SHOAL_COMMON_WATCHDOG_H_
