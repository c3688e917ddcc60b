#include "worker/weights/expert_cache.h"

#include <algorithm>
#include <utility>

#include "absl/memory/memory.h"
#include "absl/strings/str_format.h"
#include "common/rounding.h"
#include "common/status_macros.h"

namespace shoal {
namespace {

// A use rate is a mean over about this many steps.
constexpr int kRememberedSteps = 64;
constexpr float kLeastUseRate = 1e-6F;
// A wave reads at most this many experts, and into at most this part of its pool, so that a
// prompt that needs every expert passes through a few slots and leaves the others in place.
constexpr size_t kMostWaveReads = 32;
constexpr size_t kWavesPerPool = 4;
// The page cache holds what is read ahead, and may have little room.
constexpr size_t kMostBytesAhead = 128 << 20;

}  // namespace

absl::StatusOr<std::unique_ptr<ExpertCache>> ExpertCache::Create(const ModelSpec& spec,
                                                                 WeightSource& source,
                                                                 Device& device,
                                                                 const ExpertCacheSizes& sizes) {
  auto cache = absl::WrapUnique(new ExpertCache(spec, source, device, sizes));
  SHOAL_ASSIGN_OR_RETURN(cache->memory_, device.Allocate(sizes.device_bytes()));
  SHOAL_RETURN_IF_ERROR(TestMemory(device, cache->memory_.bytes()));
  SHOAL_ASSIGN_OR_RETURN(cache->reader_, TensorReader::Start(source, device, nullptr));
  SHOAL_RETURN_IF_ERROR(
      cache->reader_->Reserve(FfnTensors::kMostParameters * kMostWaveReads, sizes.read_buffer));
  std::byte* next = cache->memory_.data() + sizes.table;
  for (const auto& [bytes, count] : sizes.slots) {
    for (size_t i = 0; i < count; ++i, next += bytes) cache->pools_[bytes].push_back({next});
  }
  cache->wanted_.reserve(sizes.table / sizeof(std::byte*));
  cache->expected_.reserve(sizes.table / sizeof(std::byte*));
  cache->table_.reserve(sizes.table / sizeof(std::byte*));
  cache->misses_.reserve(kMostWaveReads);
  return cache;
}

absl::Status ExpertCache::Serve(const Slice& slice, ExpertReceipts& receipts,
                                TensorReader& reader) {
  receipts_ = &receipts;
  Retarget(slice);
  std::map<const Slot*, size_t> served;  // By pool.
  for (const auto& [index, experts] : slice.experts) {
    served[layers_[index].pool.data()] += experts.size();
  }
  uint64_t progress_left = memory_.size();
  size_t layers_left = slice.experts.size();
  for (const auto& [index, experts] : slice.experts) {
    const std::span<Slot> pool = layers_[index].pool;
    const size_t share =
        CeilDiv(pool.size() * experts.size(), std::max<size_t>(1, served[pool.data()]));
    const uint64_t progress = progress_left / layers_left--;
    progress_left -= progress;
    SHOAL_RETURN_IF_ERROR(Warm(index, experts, share, progress, reader));
  }
  return absl::OkStatus();
}

void ExpertCache::Retarget(const Slice& slice) {
  expected_.clear();
  wanted_.clear();
  for (auto& [index, layer] : layers_) {
    for (Expert& expert : layer.experts) expert.layer = nullptr;
  }
  int turn = 0;
  for (const auto& [index, experts] : slice.experts) {
    const MoeSpec& moe = *spec_.layers[index].moe();
    Layer& layer = layers_[index];
    layer.turn = turn++;
    layer.pool = pools_[moe.experts[0].shape().slot_bytes()];
    layer.experts.resize(moe.experts.size());
    for (const int expert : experts) layer.experts[expert].layer = &layer;
  }
  for (auto& [index, layer] : layers_) {
    for (Expert& expert : layer.experts) {
      if (expert.layer == nullptr) Evict(expert);
    }
  }
  std::erase_if(layers_, [&](const auto& entry) { return !slice.experts.contains(entry.first); });
}

absl::Status ExpertCache::Warm(int layer, const std::vector<int>& experts, size_t share,
                               uint64_t progress_bytes, TensorReader& reader) {
  Layer& state = layers_[layer];
  std::map<int, Receipt>& known = (*receipts_)[layer];
  std::map<int, Receipt> read;
  auto slot = state.pool.begin();
  for (const int index : experts) {
    if (known.contains(index)) continue;
    Expert& expert = state.experts[index];
    Evict(expert);
    slot = std::find_if(slot, state.pool.end(), [](const Slot& s) { return s.holder == nullptr; });
    if (read.size() < share && slot != state.pool.end()) Bind(expert, *slot);
    reader.Add(spec_.layers[layer].moe()->experts[index].parameters(),
               expert.slot ? expert.slot->data : nullptr, read[index]);
  }
  absl::Status status = reader.Read(progress_bytes);
  if (status.ok()) {
    known.merge(read);
  } else {
    for (const auto& [index, receipt] : read) Evict(state.experts[index]);
  }
  return status;
}

const std::byte* ExpertCache::SlotOf(int layer, int expert) const {
  const Slot* slot = layers_.at(layer).experts[expert].slot;
  return slot == nullptr ? nullptr : slot->data;
}

void ExpertCache::Expect(int layer, std::span<const int32_t> routes) {
  expected_layer_ = layer;
  expected_.clear();
  for (const int32_t route : routes) {
    if (route >= 0 && std::ranges::count(expected_, route) == 0) expected_.push_back(route);
  }
}

// What this layer needs goes first, and guesses get the room that is left.
void ExpertCache::ReadAhead() {
  size_t bytes = 0;
  const auto ask_for = [&](int layer, std::span<const int> experts) {
    for (const int index : experts) {
      const Expert& expert = layers_.at(layer).experts[index];
      if (expert.layer == nullptr || expert.slot != nullptr) continue;
      const FfnTensors& ffn = spec_.layers[layer].moe()->experts[index];
      bytes += ffn.shape().slot_bytes();
      if (bytes > kMostBytesAhead) return;
      for (const TensorRef* matrix : {&ffn.gate, &ffn.up, &ffn.down}) source_.ReadAhead(*matrix);
    }
  };
  ask_for(layer_, wanted_);
  ask_for(expected_layer_, expected_);
  expected_.clear();
}

void ExpertCache::Want(int layer, std::span<const int32_t> routes, Usage& usage) {
  layer_ = layer;
  wanted_.clear();
  if (routes.empty()) return;
  Layer& state = layers_.at(layer);
  for (const int32_t route : routes) {
    if (route < 0) continue;
    Expert& expert = state.experts[route];
    if (expert.layer == nullptr || std::exchange(expert.pinned, true)) continue;
    wanted_.push_back(route);
    ++(expert.slot ? usage.cache_hits : usage.cache_misses);
  }
  std::sort(wanted_.begin(), wanted_.end());  // As the source has them.
  state.steps = std::min(state.steps + 1, kRememberedSteps);
  for (Expert& expert : state.experts) {
    const float used = std::exchange(expert.pinned, false) ? 1 : kLeastUseRate;
    expert.use_rate += (used - expert.use_rate) / static_cast<float>(state.steps + 1);
  }
}

absl::StatusOr<DeviceSpan<const std::byte* const>> ExpertCache::NextWave(Scratch& scratch) {
  Layer& layer = layers_.at(layer_);
  // Every hit is in the first wave, so none is evicted before it has run.
  for (const int index : wanted_) {
    Expert& expert = layer.experts[index];
    expert.pinned = expert.slot != nullptr;
  }
  ReadAhead();
  const absl::Status read = ReadMisses(layer);
  table_.assign(layer.experts.size(), nullptr);
  std::erase_if(wanted_, [&](int index) {
    Expert& expert = layer.experts[index];
    if (expert.slot != nullptr) table_[index] = expert.slot->data;
    return std::exchange(expert.pinned, false);
  });
  SHOAL_RETURN_IF_ERROR(read);
  return scratch.Send(table_, memory_.bytes().as<const std::byte*>());
}

absl::Status ExpertCache::ReadMisses(Layer& layer) {
  const MoeSpec& moe = *spec_.layers[layer_].moe();
  const size_t most = std::clamp<size_t>(layer.pool.size() / kWavesPerPool, 1, kMostWaveReads);
  misses_.clear();
  for (const int index : wanted_) {
    Expert& expert = layer.experts[index];
    if (expert.slot != nullptr || misses_.size() == most) continue;
    Slot* victim = ChooseVictim(layer);
    if (victim == nullptr) break;
    Bind(expert, *victim);
    expert.pinned = true;
    misses_.push_back({index});
  }
  if (misses_.empty()) return absl::OkStatus();

  // The last wave may still be reading the victims.
  absl::Status status = device_.Wait(device_.Record(), kDeviceTimeout);
  if (status.ok()) {
    for (Miss& miss : misses_) {
      reader_->Add(moe.experts[miss.expert].parameters(), layer.experts[miss.expert].slot->data,
                   miss.receipt);
    }
    status = reader_->Read();
  }
  for (const Miss& miss : misses_) {
    if (!status.ok()) break;
    if (Receipt& known = receipts_->at(layer_).at(miss.expert);
        miss.receipt.digest == known.digest) {
      known = miss.receipt;
    } else {
      status = absl::DataLossError(absl::StrFormat(
          "the bytes of expert %d have changed since the model was loaded", miss.expert));
    }
  }
  if (status.ok()) return status;
  for (const Miss& miss : misses_) Evict(layer.experts[miss.expert]);
  return WithContext(status, absl::StrFormat("cannot read the experts of layer %d", layer_));
}

ExpertCache::Slot* ExpertCache::ChooseVictim(const Layer& current) const {
  const int turns = layers_.size();
  Slot* victim = nullptr;
  float farthest = 0;
  for (Slot& slot : current.pool) {
    if (slot.holder == nullptr) return &slot;
    if (slot.holder->pinned) continue;
    const int ahead = slot.holder->layer->turn - current.turn;
    const float distance = static_cast<float>(ahead > 0 ? ahead : ahead + turns) +
                           static_cast<float>(turns) / slot.holder->use_rate;
    if (distance > farthest) {
      farthest = distance;
      victim = &slot;
    }
  }
  return victim;
}

void ExpertCache::Bind(Expert& expert, Slot& slot) {
  if (slot.holder != nullptr) Evict(*slot.holder);
  slot.holder = &expert;
  expert.slot = &slot;
}

void ExpertCache::Evict(Expert& expert) {
  if (expert.slot != nullptr) std::exchange(expert.slot, nullptr)->holder = nullptr;
}

}  // namespace shoal
