#include "worker/forward/state_cache.h"

#include <algorithm>
#include <utility>

#include "common/host.h"
#include "common/random.h"
#include "common/rounding.h"
#include "common/status_macros.h"
#include "kernels/self_test/memory_check.h"

namespace shoal {

void StateCache::Release(const Slice& slice, const RunShape& shape) {
  if (shape.kv_pages != shape_.kv_pages || shape.kv_type != shape_.kv_type ||
      shape.spare_slots != shape_.spare_slots)
    layers_.clear();
  first_layer_ = slice.first_layer;
  end_layer_ = slice.end_layer;
  shape_ = shape;
  pools_ = StatePoolsOf(spec_, shape);
  std::erase_if(layers_, [&](const auto& entry) {
    return entry.first < first_layer_ || entry.first >= end_layer_;
  });
}

absl::Status StateCache::Allocate() {
  if (end_layer_ > first_layer_ && first_layer_ > spec_.last_stage_start()) {
    return absl::InvalidArgumentError("a stage cannot begin among layers that share their KV");
  }
  for (int layer = first_layer_; layer < end_layer_; ++layer) {
    if (layers_.contains(layer)) continue;
    generation_ = RandomId();
    Layer made;
    SHOAL_ASSIGN_OR_RETURN(made.memory,
                           device_.Allocate(StateBytes(spec_.layers[layer], shape_, pools_)));
    size_t used = 0;
    for (const StateSpec& state : spec_.layers[layer].states()) {
      const size_t bytes = StateBytes(state, shape_, pools_);
      made.states.push_back(state.lender >= 0 ? of(state.lender)[0]
                                              : made.memory.bytes().subspan(used, bytes));
      made.tested.push_back(0);
      used += bytes;
    }
    if (layer == 0 && !spec_.ngrams.empty())
      made.page_tokens.resize(size_t{kPageTokens} * shape_.kv_pages);
    layers_[layer] = std::move(made);
  }
  return device_.info().card ? ReachAll() : Test({});
}

absl::Status StateCache::Reach(const cluster::Step& step) {
  Extent extent = tested_;
  for (const cluster::SequenceStep& sequence : step.sequences()) {
    for (const int32_t page : sequence.pages()) extent.pages = std::max(extent.pages, page + 1);
    for (const int32_t page : sequence.window_pages())
      extent.window_pages = std::max(extent.window_pages, pools_.window > 0 ? page + 1 : 0);
    if (pools_.slots > 0)
      extent.slots =
          std::max<int>(extent.slots, std::max(sequence.from_slot(), sequence.to_slot()) + 1);
  }
  return extent == tested_ ? absl::OkStatus() : Test(extent);
}

absl::Status StateCache::Test(const Extent& extent) {
  constexpr size_t kLeastPieces = 4;
  RunShape shape = shape_;
  StatePools pools = pools_;
  shape.kv_pages = extent.pages;
  pools.window_pages = extent.window_pages;
  pools.slots = extent.slots;
  for (auto& [index, layer] : layers_) {
    size_t i = 0;
    for (const StateSpec& state : spec_.layers[index].states()) {
      const DeviceBytes all = layer.states[i];
      size_t& tested = layer.tested[i++];
      const size_t piece =
          std::min(kHugePageBytes, RoundUp(all.size / kLeastPieces + 1, kDeviceAlignment));
      const size_t end = std::min(all.size, RoundUp(StateBytes(state, shape, pools), piece));
      if (end <= tested) continue;
      SHOAL_RETURN_IF_ERROR(TestMemory(device_, all.subspan(tested, end - tested)));
      tested = end;
    }
  }
  tested_ = extent;
  return absl::OkStatus();
}

uint64_t StateCache::allocated_bytes() const {
  uint64_t bytes = 0;
  for (const auto& [index, layer] : layers_) bytes += layer.memory.size();
  return bytes;
}

}  // namespace shoal
