#ifndef SHOAL_WORKER_LINK_LINK_H_
#define SHOAL_WORKER_LINK_LINK_H_

#include <cstddef>
#include <cstdint>
#include <optional>
#include <span>

#include "absl/status/statusor.h"

namespace shoal {

enum class FrameKind : uint32_t {
  kHandOff = 1,    // A Step, and its rows of the residual stream.
  kExpertCall,     // An ExpertCall, and quantized rows.
  kExpertReply,    // An ExpertCall, and rows of bf16.
  kRequestNotice,  // A SequenceStep with only its request id, for a shard's log.
  kProbe,          // Any payload, answered with none.
};

struct Frame {
  FrameKind kind;
  uint64_t epoch;
  uint64_t incarnation;  // The sender's.
  std::span<const std::byte> description;
  std::span<const std::byte> payload;
};

// Carries frames both ways between two workers, in order, each under a checksum.
//
// No call ever waits for the peer, so two workers that send to each other cannot deadlock. The
// link rings its owner's doorbell whenever a call might do more than it did before. After an error
// (UNAVAILABLE: the peer is gone; DATA_LOSS: a damaged frame) it is useless. Use it from one
// thread.
class Link {
 public:
  virtual ~Link() = default;

  virtual const char* kind() const = 0;

  // Copies the frame. What cannot leave at once is kept for Flush().
  virtual absl::Status Send(const Frame& frame) = 0;
  virtual absl::Status Flush() = 0;

  // The next frame if all of it has come. It is valid until the next Receive().
  virtual absl::StatusOr<std::optional<Frame>> Receive() = 0;
};

}  // namespace shoal

#endif  // SHOAL_WORKER_LINK_LINK_H_
