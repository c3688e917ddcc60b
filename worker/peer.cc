#include "worker/peer.h"

#include "common/status_macros.h"

namespace shoal {

absl::Status Peer::Send(FrameKind kind, const google::protobuf::MessageLite& description,
                        std::span<const std::byte> payload) {
  description.SerializeToString(&serialized_);
  return Blame(link_->Send({kind, stamp_.epoch, stamp_.own_incarnation,
                            std::as_bytes(std::span(serialized_)), payload}));
}

absl::StatusOr<std::optional<Frame>> Peer::Receive() {
  while (true) {
    absl::StatusOr<std::optional<Frame>> received = link_->Receive();
    if (!received.ok()) return Blame(received.status());
    const std::optional<Frame>& frame = *received;
    if (!frame || (frame->epoch == stamp_.epoch && frame->incarnation == stamp_.peer_incarnation)) {
      return received;
    }
  }
}

absl::Status Peer::Parse(const Frame& frame, FrameKind kind,
                         google::protobuf::MessageLite& description) const {
  if (frame.kind == kind &&
      description.ParseFromArray(frame.description.data(), frame.description.size())) {
    return absl::OkStatus();
  }
  return Blame(absl::InvalidArgumentError("a frame that makes no sense here"));
}

absl::Status Peer::Blame(const absl::Status& status) const {
  if (status.ok()) return status;
  return absl::UnavailableError(absl::StrCat("link with ", name_, ": ", status.message()));
}

}  // namespace shoal
