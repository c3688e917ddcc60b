#ifndef SHOAL_WORKER_LINK_DOORBELL_H_
#define SHOAL_WORKER_LINK_DOORBELL_H_

#include <atomic>
#include <cstdint>

#include "absl/time/time.h"
#include "common/spinner.h"
#include "worker/link/shared_segment.h"

namespace shoal {

// The one thing that a worker's engine waits on. Any thread, and any peer on this host, may ring.
//
//   const uint32_t seen = bell.rings();
//   if (!DoSomeWork()) bell.Wait(seen, timeout);
class Doorbell {
 public:
  static absl::StatusOr<Doorbell> Create();
  static absl::StatusOr<Doorbell> Open(const SharedSegment::Handle& handle);

  SharedSegment::Handle handle() const { return segment_.handle(); }

  void Ring() const;
  uint32_t rings() const { return state().rings.load(); }
  // Spins briefly, then sleeps, until rings() is no longer `seen`. One thread only.
  // With a timeout under 1 ms it does not spin, and with none it only yields.
  void Wait(uint32_t seen, absl::Duration timeout) const;

 private:
  struct State {
    std::atomic<uint32_t> rings;
    std::atomic<uint32_t> sleeping;
  };

  explicit Doorbell(SharedSegment segment) : segment_(std::move(segment)) {}
  State& state() const { return *reinterpret_cast<State*>(segment_.bytes().data()); }

  SharedSegment segment_;
  mutable Spinner spinner_;
};

}  // namespace shoal

#endif  // SHOAL_WORKER_LINK_DOORBELL_H_
