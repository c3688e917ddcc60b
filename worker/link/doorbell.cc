#include "worker/link/doorbell.h"

#include <linux/futex.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <thread>

#include "common/status_macros.h"

namespace shoal {
namespace {

// A shard is idle for all of its stage's attention, which outlasts one spin.
constexpr int kSpins = 3;

}  // namespace

absl::StatusOr<Doorbell> Doorbell::Create() {
  SHOAL_ASSIGN_OR_RETURN(SharedSegment segment, SharedSegment::Create(sizeof(State)));
  return Doorbell(std::move(segment));
}

absl::StatusOr<Doorbell> Doorbell::Open(const SharedSegment::Handle& handle) {
  SHOAL_ASSIGN_OR_RETURN(SharedSegment segment, SharedSegment::Open(handle, sizeof(State)));
  return Doorbell(std::move(segment));
}

void Doorbell::Ring() const {
  state().rings.fetch_add(1);
  if (state().sleeping.load() != 0) {
    syscall(SYS_futex, &state().rings, FUTEX_WAKE, 1, nullptr, nullptr, 0);
  }
}

void Doorbell::Wait(uint32_t seen, absl::Duration timeout) const {
  if (timeout <= absl::ZeroDuration()) return std::this_thread::yield();
  // A caller with so short a timeout is watching something else, which a spin would not see.
  for (int spin = 0; spin < kSpins && timeout >= (spin + 1) * absl::Milliseconds(1); ++spin) {
    if (spinner_.Until([&] { return rings() != seen; })) return;
  }
  state().sleeping.store(1);
  const timespec relative = absl::ToTimespec(timeout);
  syscall(SYS_futex, &state().rings, FUTEX_WAIT, seen, &relative, nullptr, 0);
  state().sleeping.store(0);
}

}  // namespace shoal
