#include "model/layers/compressor.h"

namespace shoal {
namespace {

constexpr float kLayerNormEpsilon = 1e-6F;

}  // namespace

void RopeUse::Apply(const LayerContext& context, View heads) const {
  if (rope < 0) return;
  Rotation rotation = context.positions.ropes[rope];
  rotation.pairing = pairing.value_or(rotation.pairing);
  context.Rope(at_end ? rotation.Last(heads) : rotation.First(heads), rotation);
}

Compressor::Compressor(Declarer& module, const CompressorSpec& spec, StateSpec state)
    : ratio_(spec.ratio),
      rope_(spec.rope),
      values_(module.DeclareLinear(spec.values)),
      norm_(module.DeclareVector(spec.norm)),
      projected_(module.DeclareTemporary(1, spec.values.rows)) {
  state.kv = {.heads = 1,
              .key_dim = spec.dim,
              .value_dim = state.is_index ? 0 : spec.dim,
              .values_in_keys = true,
              .sparse = true,
              .ratio = ratio_};
  cache_ = module.DeclareState(state);
  if (spec.layer_norm) {
    layer_norm_ = module.DeclareVector(spec.layer_norm->weight);
    layer_norm_bias_ = module.DeclareVector(spec.layer_norm->bias);
  }
  if (spec.gates) {
    gates_ = module.DeclareLinear(spec.gates->weight);
    position_bias_ = module.DeclareVector(spec.gates->position_bias);
    gate_logits_ = module.DeclareTemporary(1, spec.values.rows);
  }
  if (ratio_ == 1) return;
  pooled_ = module.DeclareTemporary(1, spec.dim);
  open_group_ = module.DeclareSlots(PoolOp::StateFloats(spec.dim, spec.values.rows > spec.dim));
}

// Every row makes an entry, and the cache keeps those that end a group.
void Compressor::Store(const LayerContext& context) const {
  const View gates = context.Temporary(gate_logits_);
  View entries = context.Temporary(projected_);
  const Product products[] = {context.Into(values_, entries), context.Into(gates_, gates)};
  context.device.MatMul(context.x, {products, gates.cols > 0 ? 2U : 1U}, context.workspace);
  if (layer_norm_.size > 0) {
    context.device.Run(LayerNormOp{entries, context.Vector(layer_norm_).data,
                                   context.Vector(layer_norm_bias_).data, kLayerNormEpsilon});
  }
  if (ratio_ > 1) {
    const View pooled = context.Temporary(pooled_);
    context.device.Run(PoolOp{entries, gates, context.Vector(position_bias_).data, ratio_,
                              context.Slots(open_group_), pooled});
    entries = pooled;
  }
  if (norm_.size > 0) context.Norm(entries, norm_, entries);
  rope_.Apply(context, entries);
  context.Store(cache_, entries);
}

}  // namespace shoal
