#ifndef SHOAL_COMMON_SPINNER_H_
#define SHOAL_COMMON_SPINNER_H_

#include <chrono>
#include <thread>
#include <utility>

namespace shoal {

// The brief wait before a sleep: waking a sleeper costs several round trips. One for each thread.
class Spinner {
 public:
  // Returns false if `done` is still false after a moment.
  template <typename Predicate>
  bool Until(Predicate done) {
    Clock::time_point now = Clock::now();
    for (const Clock::time_point end = now + kSpinTime; now < end;) {
      for (int i = 0; i < kSpinsPerYield; ++i) {
        if (done()) return true;
        Pause();
      }
      if (now < crowded_until_) break;
      std::this_thread::yield();  // Whoever is awaited may need this core.
      // Yielding to a busy process gives it a whole time slice, while a sleeper that is woken gets
      // the core back at once. A single lost slice is more likely a daemon's, which has gone again.
      const Clock::time_point before = std::exchange(now, Clock::now());
      if (now - before > kTimeSlice && now - std::exchange(lost_slice_, now) < 2 * kCrowdedTime)
        crowded_until_ = now + kCrowdedTime;
    }
    return done();
  }

 private:
  using Clock = std::chrono::steady_clock;

  // Long enough to bridge the gaps within a step, and between a step and the next.
  static constexpr std::chrono::microseconds kSpinTime{500};
  static constexpr std::chrono::milliseconds kTimeSlice{1};
  static constexpr std::chrono::milliseconds kCrowdedTime{50};
  static constexpr int kSpinsPerYield = 32;

  static void Pause() {
#if defined(__x86_64__)
    __builtin_ia32_pause();
#elif defined(__aarch64__)
    asm volatile("isb");  // Most cores treat `yield` as a no-op.
#endif
  }

  Clock::time_point crowded_until_;
  Clock::time_point lost_slice_;
};

}  // namespace shoal

#endif  // SHOAL_COMMON_SPINNER_H_
