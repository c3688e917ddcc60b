#ifndef SHOAL_WORKER_PEER_H_
#define SHOAL_WORKER_PEER_H_

#include <google/protobuf/message_lite.h>

#include <cstdint>
#include <memory>
#include <string>

#include "worker/link/link.h"

namespace shoal {

// Another worker, as one plan knows it. It stamps the frames that leave, drops those that arrive
// from another epoch or incarnation, and reports its errors as UNAVAILABLE, under the worker's
// name.
class Peer {
 public:
  struct Stamp {
    uint64_t epoch;
    uint64_t own_incarnation;
    uint64_t peer_incarnation;
  };

  Peer(std::string name, Stamp stamp, std::unique_ptr<Link> link)
      : name_(std::move(name)), stamp_(stamp), link_(std::move(link)) {}

  absl::Status Send(FrameKind kind, const google::protobuf::MessageLite& description,
                    std::span<const std::byte> payload);
  absl::Status Flush() { return Blame(link_->Flush()); }
  absl::StatusOr<std::optional<Frame>> Receive();

  // Reads a frame's description. Fails if the frame is not of this kind.
  absl::Status Parse(const Frame& frame, FrameKind kind,
                     google::protobuf::MessageLite& description) const;
  absl::Status Blame(const absl::Status& status) const;

 private:
  std::string name_;
  Stamp stamp_;
  std::unique_ptr<Link> link_;
  std::string serialized_;
};

}  // namespace shoal

#endif  // SHOAL_WORKER_PEER_H_
