#ifndef SHOAL_TESTS_NCCL_RENDEZVOUS_H_
#define SHOAL_TESTS_NCCL_RENDEZVOUS_H_

#include <nccl.h>

#include <atomic>
#include <cstddef>
#include <cstdint>
#include <memory>

// What the two ranks of one of the stand-in's communicators share. It holds no lock, so a rank that
// dies or freezes is simply never heard from again, as over NVLink.
namespace shoal::stand_in {

// Transfers from one rank to the other, numbered from one.
struct Direction {
  struct Side {
    std::atomic<bool> called;         // The first call on each side makes the connection.
    std::atomic<uint64_t> running;    // The transfer that has reached the front of its card.
    std::atomic<uint64_t> moved;      // Bytes, ever.
    std::atomic<uint64_t> counts[2];  // By the parity of a transfer's number.
    std::atomic<int> types[2];
  };

  Side sender;
  Side receiver;
  // Used only while both sides run, and empty before the send ends.
  std::byte window[1 << 20];
};

struct Rank {
  std::atomic<bool> joined;
  int version;
  char place[128];              // Its host and card.
  std::atomic<uint64_t> label;  // Its card's, in the search for deadlocks.
};

struct Rendezvous {
  Rank ranks[2];
  Direction from[2];
};

// False if there is no memory for it.
bool CreateRendezvous(ncclUniqueId& id);
// Null if `id` names none. The id lasts as long as the result that `owns` it.
std::shared_ptr<Rendezvous> OpenRendezvous(const ncclUniqueId& id, bool owns);

}  // namespace shoal::stand_in

#endif  // SHOAL_TESTS_NCCL_RENDEZVOUS_H_
