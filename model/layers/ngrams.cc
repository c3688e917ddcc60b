#include "model/layers/ngrams.h"

#include "model/layers/layer_context.h"

namespace shoal {

int64_t NgramTable::RowOf(const Head& head, std::span<const int32_t> latest) const {
  uint64_t hash = latest[0] * multipliers[0];
  bool ended = false;
  for (size_t i = 1; i < head.tokens; ++i) {
    ended = ended || i >= latest.size() || latest[i] == boundary;
    hash ^= (ended ? boundary : latest[i]) * multipliers[i];
  }
  return head.first_row + static_cast<int64_t>(hash % head.rows);
}

void NgramMixer::Run(const LayerContext& context) const {
  const View residual = context.Residual();
  const View gated = context.Temporary(gated_);
  const View normed = context.Temporary(normed_);
  Device& device = context.device;

  context.MatMul(context.stream.Cols(spec_.column, spec_.key.cols),
                 {context.Into(key_, gated.JoinHeads()), context.Into(value_, context.x)});
  context.Norm(gated, key_norm_, gated);
  context.Norm(residual, query_norm_, normed);
  device.Run(MatchOp{gated, normed, context.x});
  device.AddScaled(gated, 1, residual);
  context.Norm(gated, conv_norm_, normed);
  device.CausalConv(normed.JoinHeads(), context.Vector(taps_), spec_.dilation,
                    context.Slots(last_rows_), gated.JoinHeads());
  device.AddScaled(gated, 1, residual);
}

}  // namespace shoal
