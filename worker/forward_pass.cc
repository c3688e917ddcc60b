#include "worker/forward_pass.h"

#include <algorithm>

#include "absl/strings/str_format.h"
#include "common/portable_math.h"
#include "common/status_macros.h"
#include "worker/step_check.h"

namespace shoal {

ForwardPass::ForwardPass(Holdings& holdings, const Lane& lane, RemoteShards& shards)
    : holdings_(holdings),
      lane_(lane),
      exchange_(holdings, lane, shards),
      layer_(holdings.slice().end_layer) {
  integers_.reserve(std::max<size_t>(lane.pages.size, holdings.shape().step_rows));
  angles_.reserve(lane.angles.size);
  spans_.reserve(lane.sequences.size);
}

absl::Status ForwardPass::Begin(std::span<const std::byte> activations,
                                absl::FunctionRef<bool(uint64_t)> cancelled) {
  SHOAL_RETURN_IF_ERROR(CheckStep(step_, holdings_.spec(), holdings_.shape()));
  SHOAL_RETURN_IF_ERROR(TakeInput(activations, cancelled));
  DescribeRows();
  layer_ = batch_.residual.rows > 0 ? holdings_.slice().first_layer : holdings_.slice().end_layer;
  return absl::OkStatus();
}

absl::Status ForwardPass::TakeInput(std::span<const std::byte> activations,
                                    absl::FunctionRef<bool(uint64_t)> cancelled) {
  const ModelSpec& spec = holdings_.spec();
  Scratch& scratch = holdings_.scratch();
  const bool embeds = holdings_.slice().embeds();
  const size_t row_bytes = embeds ? 0 : spec.width * sizeof(float);
  auto& sequences = *step_.mutable_sequences();

  size_t due = 0;
  for (const auto& sequence : sequences) due += sequence.tokens_size() * row_bytes;
  if (activations.size() != due) {
    return absl::InvalidArgumentError(
        absl::StrFormat("%d bytes of activations where %d were due", activations.size(), due));
  }

  integers_.clear();
  int kept = 0;
  for (int i = 0; i < sequences.size(); ++i) {
    const auto& tokens = sequences[i].tokens();
    const std::span<const std::byte> own = activations.first(tokens.size() * row_bytes);
    activations = activations.subspan(own.size());
    if (cancelled(sequences[i].id())) continue;
    scratch.Send(own,
                 lane_.residual.as<std::byte>().subspan(integers_.size() * row_bytes, own.size()));
    integers_.insert(integers_.end(), tokens.begin(), tokens.end());
    sequences.SwapElements(kept++, i);
  }
  while (sequences.size() > kept) sequences.RemoveLast();

  batch_.residual = View::Dense(lane_.residual.data, integers_.size(), 1, spec.width);
  if (embeds) {
    holdings_.device().Embed(holdings_.embedding(), scratch.Send(integers_, scratch.index),
                             spec.embedding_scale, batch_.residual);
  }
  return absl::OkStatus();
}

void ForwardPass::DescribeRows() {
  const RopeSpec& rope = holdings_.spec().rope;
  integers_.clear();
  angles_.clear();
  spans_.clear();
  int row = 0;
  int longest = 0;
  for (const cluster::SequenceStep& sequence : step_.sequences()) {
    const int first = sequence.first_position();
    const int end = first + sequence.tokens_size();
    spans_.push_back({row, end - first, first, static_cast<int32_t>(integers_.size())});
    integers_.insert(integers_.end(), sequence.pages().begin(), sequence.pages().end());
    for (int position = first; position < end; ++position) {
      for (const double frequency : rope.frequencies) {
        const portable::SinCos angle = portable::SinCosOf(position * frequency);
        angles_.push_back(static_cast<float>(angle.cos * rope.magnitude));
        angles_.push_back(static_cast<float>(angle.sin * rope.magnitude));
      }
    }
    row += end - first;
    longest = std::max(longest, end);
  }
  Scratch& scratch = holdings_.scratch();
  batch_.angles = scratch.Send(angles_, lane_.angles);
  batch_.paging = {scratch.Send(spans_, lane_.sequences), scratch.Send(integers_, lane_.pages),
                   longest};
}

absl::Status ForwardPass::Advance() {
  const ModelSpec& spec = holdings_.spec();
  const View& residual = batch_.residual;
  holdings_.Charge(Activity::kOther);
  if (!routed_) {
    RunMixer(holdings_, layer_, batch_);
    if (layer_ + 1 == spec.layers.size()) KeepOutputRows();
    if (spec.layers[layer_].moe() == nullptr) {
      RunDenseFfn(holdings_, layer_++, residual);
      holdings_.Charge(Activity::kLayers);
      return absl::OkStatus();
    }
    RouteToExperts(holdings_, layer_, residual, lane_);
    holdings_.Charge(Activity::kLayers);
    routed_ = true;
    // The shards start first, so that they work while this device does.
    SHOAL_RETURN_IF_ERROR(exchange_.Dispatch(step_.id(), layer_, residual.rows));
    SHOAL_RETURN_IF_ERROR(RunHeldExperts(holdings_, layer_, residual.rows, lane_));
    RunSharedExpert(holdings_, layer_, residual);
    holdings_.Charge(Activity::kLayers);
    if (waiting()) return absl::OkStatus();
  }
  CombineExperts(holdings_, layer_++, residual, lane_);
  holdings_.Charge(Activity::kLayers);
  routed_ = false;
  return absl::OkStatus();
}

// Past the model's last attention, a row matters only if its logits do.
void ForwardPass::KeepOutputRows() {
  integers_.clear();
  int end = 0;
  for (const cluster::SequenceStep& sequence : step_.sequences()) {
    end += sequence.tokens_size();
    for (int row = end - OutputRows(sequence); row < end; ++row) integers_.push_back(row);
  }
  const int rows = integers_.size();
  if (rows == batch_.residual.rows) return;
  Scratch& scratch = holdings_.scratch();
  const View kept = View::Dense(scratch.normed.data, rows, 1, batch_.residual.cols);
  holdings_.device().CopyRows(
      lane_.residual.as<std::byte>().data, scratch.Send(integers_, scratch.index),
      scratch.normed.as<std::byte>().data, {}, rows, kept.cols * sizeof(float));
  batch_.residual.rows = rows;
  holdings_.device().Copy(kept, batch_.residual);
}

absl::StatusOr<std::span<const std::byte>> ForwardPass::Activations() {
  const size_t floats = batch_.residual.rows * batch_.residual.row_stride;
  return holdings_.scratch().Fetch(lane_.residual.first(floats).as<std::byte>());
}

absl::Status ForwardPass::Sample(Sampler& sampler, cluster::StepResult& result) {
  const ModelSpec& spec = holdings_.spec();
  holdings_.Charge(Activity::kOther);
  result.Clear();
  result.set_epoch(step_.epoch());
  result.set_id(step_.id());
  std::span<float> tile;
  int row = 0;
  for (const cluster::SequenceStep& sequence : step_.sequences()) {
    cluster::SequenceResult& out = *result.add_sequences();
    out.set_id(sequence.id());
    for (int output = 0; output < OutputRows(sequence); ++output, ++row) {
      if (tile.empty()) {
        const int count = std::min(kLogitRows, batch_.residual.rows - row);
        SHOAL_ASSIGN_OR_RETURN(tile, holdings_.scratch().Fetch(RunOutputHead(
                                         holdings_, batch_.residual.Rows(row, count))));
      }
      const std::span<float> logits = tile.first(spec.vocab);
      tile = tile.subspan(spec.vocab);
      if (!sampler.Load(logits, spec.logit_scale)) {
        out.set_not_finite(true);
      } else if (output < sequence.targets_size()) {
        sampler.Score(sequence.targets(output), sequence.alternatives(), *out.add_rows());
      } else {
        sampler.Sample(sequence.sampling(), sequence.first_position() + sequence.tokens_size(),
                       sequence.alternatives(), *out.add_rows());
      }
    }
  }
  holdings_.Charge(Activity::kOutput);
  return absl::OkStatus();
}

}  // namespace shoal
