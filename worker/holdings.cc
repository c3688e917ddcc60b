#include "worker/holdings.h"

#include <xxhash.h>

#include <algorithm>
#include <array>
#include <utility>

#include "common/status_macros.h"

namespace shoal {
namespace {

// Ties a digest to its place in the model, so that swapping two tensors changes the sum.
uint64_t Placed(uint64_t digest, int layer, int expert) {
  const std::array<int, 2> place = {layer, expert};
  return XXH3_64bits_withSeed(place.data(), sizeof(place), digest);
}

Matrix MatrixAt(const TensorRef& tensor, const Allocation& memory) {
  return {tensor.type, tensor.rows, tensor.cols, memory.data()};
}

}  // namespace

absl::Status Holdings::Apply(const Slice& slice, const RunShape& shape,
                             const LoadProgress& progress) {
  SHOAL_RETURN_IF_ERROR(device_.Wait(device_.Record(), kDeviceTimeout));
  Release(slice, shape);
  TensorReader reader(source_, device_, progress);
  for (const auto& [layer, wanted] : slice.experts) {
    SHOAL_RETURN_IF_ERROR(LoadExperts(layer, wanted, reader));
  }
  for (int index = slice.first_layer; index < slice.end_layer; ++index) {
    if (!layers_.contains(index)) {
      SHOAL_ASSIGN_OR_RETURN(layers_[index], LoadLayer(spec_.layers[index], device_, reader));
    }
    if (!kv_.contains(index)) {
      SHOAL_ASSIGN_OR_RETURN(kv_[index], device_.Allocate(KvBytes(spec_.layers[index], shape)));
    }
  }
  SHOAL_RETURN_IF_ERROR(LoadEnds(reader));
  return CreateScratch();
}

absl::Status Holdings::CreateScratch() {
  SHOAL_ASSIGN_OR_RETURN(
      scratch_, Scratch::Create(device_, ScratchOf(spec_, slice_, shape_, device_.info().threads)));
  size_t used = 0;
  for (int layer = slice_.first_layer; layer < slice_.end_layer; ++layer) {
    if (const MoeSpec* moe = spec_.layers[layer].moe()) {
      expert_counts_[layer] = scratch_->expert_counts.subspan(used, moe->experts.size());
      used += moe->experts.size();
    }
  }
  return absl::OkStatus();
}

void Holdings::Charge(Activity activity) {
  device_.Lap(scratch_->clock.data, scratch_->clock.data + static_cast<int>(activity));
}

absl::StatusOr<Usage> Holdings::TakeUsage() {
  if (!scratch_) return Usage();
  SHOAL_ASSIGN_OR_RETURN(const auto clock, scratch_->TakeCounters(scratch_->clock));
  const auto seconds = [&](Activity activity) { return 1e-9 * clock[static_cast<int>(activity)]; };
  Usage usage{seconds(Activity::kLayers), seconds(Activity::kExperts), seconds(Activity::kDisk),
              seconds(Activity::kOutput)};
  SHOAL_ASSIGN_OR_RETURN(const auto counts, scratch_->TakeCounters(scratch_->expert_counts));
  for (const auto& [layer, place] : expert_counts_) {
    const uint64_t* first = counts.data() + (place.data - scratch_->expert_counts.data);
    usage.expert_counts[layer].assign(first, first + place.size);
  }
  return usage;
}

// Frees first, so that the old plan's memory and the new one's are not needed at once.
void Holdings::Release(const Slice& slice, const RunShape& shape) {
  if (shape.kv_pages != shape_.kv_pages || shape.kv_type != shape_.kv_type) kv_.clear();
  slice_ = slice;
  shape_ = shape;
  scratch_.reset();
  expert_counts_.clear();
  const auto outside_stage = [&](const auto& entry) {
    return entry.first < slice.first_layer || entry.first >= slice.end_layer;
  };
  std::erase_if(layers_, outside_stage);
  std::erase_if(kv_, outside_stage);
  std::erase_if(experts_, [&](const auto& entry) { return !slice.experts.contains(entry.first); });
  if (!needs_embedding()) embedding_.reset();
  if (!slice.samples(spec_)) {
    output_norm_.reset();
    output_.reset();
  }
}

// A layer's slots are one allocation of exactly the planned size. If its experts change, those
// that stay are copied to a new one.
absl::Status Holdings::LoadExperts(int layer, const std::vector<int>& wanted,
                                   TensorReader& reader) {
  Experts& held = experts_[layer];
  if (std::equal(wanted.begin(), wanted.end(), held.slots.begin(), held.slots.end(),
                 [](int expert, const auto& slot) { return expert == slot.first; })) {
    return absl::OkStatus();
  }
  const MoeSpec& moe = *spec_.layers[layer].moe();
  const size_t slot_bytes = moe.experts[0].shape().slot_bytes();
  Experts next;
  SHOAL_ASSIGN_OR_RETURN(next.memory, device_.Allocate(ExpertBytes(moe, wanted.size())));
  std::vector<const std::byte*> table(moe.experts.size());
  std::byte* slot = next.memory.data() + ExpertTableBytes(moe);
  absl::Status status;
  for (size_t i = 0; i < wanted.size() && status.ok(); ++i, slot += slot_bytes) {
    const int expert = wanted[i];
    table[expert] = slot;
    if (const auto kept = held.slots.find(expert); kept != held.slots.end()) {
      device_.CopyRows(kept->second.data, {}, slot, {}, 1, slot_bytes);
      next.slots[expert] = {slot, kept->second.digest};
    } else {
      status = reader.ReadFfn(moe.experts[expert], slot);
      next.slots[expert] = {slot, reader.TakeDigest()};
    }
  }
  device_.Upload(std::as_bytes(std::span(table)), next.memory.data());
  status.Update(device_.Wait(device_.Record(), kDeviceTimeout));
  if (status.ok()) held = std::move(next);
  return status;
}

absl::Status Holdings::LoadEnds(TensorReader& reader) {
  if (needs_embedding()) {
    SHOAL_RETURN_IF_ERROR(LoadTensor(spec_.embedding, /*is_vector=*/false, reader, embedding_));
  }
  if (!slice_.samples(spec_)) return absl::OkStatus();
  SHOAL_RETURN_IF_ERROR(LoadTensor(spec_.output_norm, /*is_vector=*/true, reader, output_norm_));
  return tied() ? absl::OkStatus() : LoadTensor(spec_.output, /*is_vector=*/false, reader, output_);
}

absl::Status Holdings::LoadTensor(const TensorRef& ref, bool is_vector, TensorReader& reader,
                                  std::optional<Tensor>& tensor) {
  if (tensor) return absl::OkStatus();
  SHOAL_ASSIGN_OR_RETURN(Allocation memory,
                         device_.Allocate(is_vector ? VectorBytes(ref) : MatrixBytes(ref)));
  SHOAL_RETURN_IF_ERROR(is_vector ? reader.ReadVector(ref, memory.data())
                                  : reader.ReadMatrix(ref, memory.data()));
  tensor = Tensor{std::move(memory), reader.TakeDigest()};
  return absl::OkStatus();
}

KvCache Holdings::kv(int index) const {
  return {*KvShapeOf(spec_.layers[index], shape_.kv_type), kv_.at(index).bytes()};
}

Matrix Holdings::embedding() const { return MatrixAt(spec_.embedding, embedding_->memory); }

DeviceVector Holdings::output_norm() const {
  return output_norm_->memory.bytes().as<const float>().first(spec_.width);
}

Matrix Holdings::output() const { return MatrixAt(spec_.output, output_tensor().memory); }

DeviceSpan<const std::byte* const> Holdings::expert_slots(int layer) const {
  const auto held = experts_.find(layer);
  if (held == experts_.end()) return {};
  return held->second.memory.bytes().as<const std::byte* const>().first(
      spec_.layers[layer].moe()->experts.size());
}

uint64_t Holdings::weights_digest() const {
  uint64_t sum = 0;
  for (const auto& [index, weights] : layers_) sum += Placed(weights.digest, index, -1);
  for (const auto& [index, experts] : experts_) {
    for (const auto& [expert, slot] : experts.slots) sum += Placed(slot.digest, index, expert);
  }
  if (slice_.embeds()) sum += Placed(embedding_->digest, -1, 0);
  if (slice_.samples(spec_)) {
    sum += Placed(output_norm_->digest, -1, 1) + Placed(output_tensor().digest, -1, 2);
  }
  return sum;
}

Footprint Holdings::allocated() const {
  Footprint footprint;
  for (const auto& [index, weights] : layers_) footprint.weights += weights.memory.size();
  for (const auto& [index, experts] : experts_) footprint.weights += experts.memory.size();
  for (const auto* tensor : {&embedding_, &output_norm_, &output_}) {
    if (*tensor) footprint.weights += (*tensor)->memory.size();
  }
  for (const auto& [index, memory] : kv_) footprint.kv += memory.size();
  if (scratch_) footprint.scratch = scratch_->allocated_bytes();
  return footprint;
}

}  // namespace shoal
