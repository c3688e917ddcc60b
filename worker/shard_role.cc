#include "worker/shard_role.h"

#include <algorithm>

#include "common/status_macros.h"

namespace shoal {

absl::StatusOr<bool> ShardRole::Poll() {
  bool worked = false;
  for (Peer& stage : stages_) {
    SHOAL_RETURN_IF_ERROR(stage.Flush());
    SHOAL_ASSIGN_OR_RETURN(const std::optional<Frame> frame, stage.Receive());
    if (!frame) continue;
    SHOAL_RETURN_IF_ERROR(Handle(*frame, stage));
    worked = true;
  }
  return worked;
}

absl::Duration ShardRole::LongestSleep() const {
  absl::Duration longest = absl::InfiniteDuration();
  for (const Peer& stage : stages_) longest = std::min(longest, stage.link().LongestSleep());
  return longest;
}

absl::Status ShardRole::Handle(const Frame& frame, Peer& stage) {
  if (frame.kind == FrameKind::kRequestNotice) {
    cluster::SequenceStep notice;
    SHOAL_RETURN_IF_ERROR(stage.Parse(frame, FrameKind::kRequestNotice, notice));
    log_.Info("request ", notice.request_id(), " reached this shard");
    return absl::OkStatus();
  }
  SHOAL_RETURN_IF_ERROR(stage.Parse(frame, FrameKind::kExpertCall, call_));
  const absl::StatusOr<std::span<const std::byte>> outputs = shard_.Answer(call_, frame.payload);
  if (absl::IsInvalidArgument(outputs.status())) return stage.Blame(outputs.status());
  SHOAL_RETURN_IF_ERROR(outputs.status());
  call_.clear_routes();
  return stage.Send(FrameKind::kExpertReply, call_, *outputs);
}

}  // namespace shoal
