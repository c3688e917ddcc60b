#include "model/layers/connections.h"

#include "model/layers/layer_context.h"

namespace shoal {

static_assert(SinkhornOp::kCols <= kConnectionFloats);

void AddNormed(const LayerContext& context, VectorId norm, VectorId scale) {
  const View residual = context.Residual();
  context.Norm(context.x, norm, context.x);
  context.device.AddScaled(context.x, 1, residual);
  if (scale.size == 0) return;
  // A View is always writable, but this one is only read.
  const View factor{.data = const_cast<float*>(context.Vector(scale).data), .cols = 1};
  context.device.Run(ActivateOp{.x = residual, .out = residual, .times = factor});
}

View PostNorm::Read(const LayerContext& context) const { return context.Residual(); }

void PostNorm::Run(const LayerContext& context) const { AddNormed(context, norm_, scale_); }

View GatedStreams::Read(const LayerContext& context) const {
  const View normed = context.Temporary(normed_);
  const View reduced = context.Temporary(reduced_);
  const View gates = context.Temporary(gates_);
  const View gains = context.connection.Cols(0, spec_.streams);
  const float share = 1 / static_cast<float>(spec_.streams);
  Device& device = context.device;

  context.Norm(context.Residual(), norm_, normed.SplitHeads(spec_.streams));
  const Product products[] = {context.Into(down_, reduced), context.Into(inject_, gains)};
  device.MatMul(normed, {products, spec_.inject ? 2U : 1U}, context.workspace);
  if (spec_.inject) device.Run(ActivateOp{gains, gains, Activation::kSigmoid, share, 2});
  device.Run(ActivateOp{reduced, reduced, Activation::kSilu, share});
  context.MatMul(reduced, {context.Into(up_, gates)});
  device.Gate(gates, GateActivation::kSigmoid, normed);
  device.Run(ReadStreamsOp{normed.SplitHeads(spec_.streams), {}, context.x});
  return context.x;
}

void GatedStreams::Run(const LayerContext& context) const {
  context.device.Run(WriteStreamsOp{context.x, context.connection, {}, context.Residual()});
}

View MixedStreams::Read(const LayerContext& context) const {
  const View normed = context.Temporary(normed_);
  const View logits = context.connection.Cols(0, spec_.logits.rows);
  context.Norm(context.Residual().JoinHeads(), {}, normed);
  context.MatMul(normed, {context.Into(logits_, logits)});
  context.device.Run(SinkhornOp{logits, context.Vector(bias_).data, context.Vector(scales_).data,
                                spec_.iterations, spec_.epsilon});
  context.device.Run(ReadStreamsOp{context.Residual(), logits, context.x});
  return context.x;
}

void MixedStreams::Run(const LayerContext& context) const {
  context.device.Run(
      WriteStreamsOp{context.x, context.connection.Cols(kMixedStreams, kMixedStreams),
                     context.connection.Cols(2 * kMixedStreams, kMixedStreams * kMixedStreams),
                     context.Residual()});
}

View MeanOfStreams::Read(const LayerContext& context) const {
  context.device.Run(ReadStreamsOp{context.Residual(), {}, context.x});
  return context.x;
}

}  // namespace shoal
