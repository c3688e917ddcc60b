#include "worker/offload/expert_streamer.h"

#include <algorithm>
#include <cmath>

#include "common/rounding.h"
#include "common/status_macros.h"

namespace shoal {

DeviceBytes ExpertStreamer::room() const {
  const Slice& slice = runner_.slice();
  const size_t bytes = HostTableBytes(runner_.spec()) + slice.stream_bytes;
  const DeviceBytes all = runner_.host_expert_room();
  return all.subspan(all.size - slice.host_cache_bytes - bytes, bytes);
}

std::byte* ExpertStreamer::HalfOf(size_t wave) const {
  return room().data + HostTableBytes(runner_.spec()) + wave % 2 * runner_.slice().stream_bytes / 2;
}

void ExpertStreamer::Begin(double share) {
  experts_.clear();
  waves_.clear();
  next_ = 0;
  for (const auto& [layer, slots] : host_) {
    const size_t most = runner_.slice().stream_bytes / 2 / ShapeOf(layer).slot_bytes();
    // From there on, only the few rows whose logits are wanted are left.
    if (most == 0 || layer >= last_full_layer_) continue;
    size_t first = experts_.size();
    for (int expert = 0; expert < slots.size(); ++expert) {
      if (slots[expert] != nullptr && !cache_.Has(layer, expert)) experts_.push_back(expert);
    }
    const auto kept = experts_.begin() + first + std::lround(share * (experts_.size() - first));
    const CachePolicy& policy = cache_.policy(layer);
    std::nth_element(experts_.begin() + first, kept, experts_.end(),
                     [&](int a, int b) { return policy.score(a) > policy.score(b); });
    experts_.erase(kept, experts_.end());
    // Neighbours on the host cross in one copy.
    std::ranges::sort(experts_.begin() + first, experts_.end(), {},
                      [&slots = slots](int expert) { return slots[expert]; });
    for (size_t waves = CeilDiv(experts_.size() - first, most); waves > 0; --waves) {
      waves_.push_back({layer, first, CeilDiv(experts_.size() - first, waves)});
      first += waves_.back().count;
    }
  }
  Upload(0);
  Upload(1);
}

void ExpertStreamer::Upload(size_t wave) {
  if (wave >= waves_.size()) return;
  const int layer = waves_[wave].layer;
  const FfnShape shape = ShapeOf(layer);
  uploads_.clear();
  for (const int expert : ExpertsOf(waves_[wave])) {
    uploads_.push_back(
        {host_.at(layer)[expert], HalfOf(wave) + uploads_.size() * shape.slot_bytes()});
  }
  waves_[wave].uploaded = runner_.device().bus()->UploadExperts(shape, uploads_);
  runner_.usage().streamed_bytes += uploads_.size() * shape.slot_bytes();
}

absl::Status ExpertStreamer::Run(int layer, ExpertBatch batch) {
  for (; active() && waves_[next_].layer == layer; ++next_) {
    table_.assign(host_.at(layer).size(), nullptr);
    const std::byte* slot = HalfOf(next_);
    for (const int expert : ExpertsOf(waves_[next_]))
      table_[expert] = std::exchange(slot, slot + batch.shape.slot_bytes());
    batch.slots = runner_.scratch().Send(table_, room().as<const std::byte*>());
    runner_.device().bus()->QueueAfter(waves_[next_].uploaded);
    runner_.RecordTime(Activity::kExperts);
    SHOAL_RETURN_IF_ERROR(runner_.RunExperts(layer, batch));
    Upload(next_ + 2);
  }
  return absl::OkStatus();
}

void ExpertStreamer::Abandon() {
  if (active())
    runner_.device().bus()->QueueAfter(waves_[std::min(next_ + 1, waves_.size() - 1)].uploaded);
  waves_.clear();
}

}  // namespace shoal
