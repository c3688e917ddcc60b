#include "model/layers/kimi_delta.h"

#include "kernels/self_test/kernel_scope.h"
#include "model/layers/layer_context.h"

namespace shoal {

DeltaShape KimiDelta::shape() const {
  return {.key_heads = spec_.heads,
          .value_heads = spec_.heads,
          .key_dim = spec_.head_dim,
          .value_dim = spec_.head_dim,
          .decay_by_dim = true};
}

KimiDelta::Convolved KimiDelta::Declare(const KimiDeltaSpec::Convolved& spec) {
  return {DeclareLinear(spec.weight), DeclareVector(spec.taps),
          DeclareTemporary(1, spec.weight.rows), DeclareTemporary(spec_.heads, spec_.head_dim),
          DeclareSlots(ConvStateFloats(spec.weight.rows, spec_.taps))};
}

KimiDelta::LowRank KimiDelta::Declare(const KimiDeltaSpec::LowRank& spec) {
  return {DeclareLinear(spec.down), DeclareLinear(spec.up), DeclareTemporary(1, spec.down.rows),
          DeclareTemporary(1, spec.up.rows)};
}

void KimiDelta::AddTo(KernelScope& scope, KvType /*kv_type*/) const {
  scope.Add(KernelScope::DeltaNet{shape(), spec_.taps});
}

void KimiDelta::Run(const LayerContext& context) const {
  const auto into = [&](LinearId linear, TemporaryId out) {
    return context.Into(linear, context.Temporary(out));
  };
  const View recalled = context.Temporary(recalled_);
  Device& device = context.device;

  context.MatMul(context.x,
                 {into(query_.weight, query_.projected), into(key_.weight, key_.projected),
                  into(value_.weight, value_.projected), into(beta_, betas_),
                  into(decay_.down, decay_.reduced), into(gate_.down, gate_.reduced)});
  for (const LowRank* part : {&decay_, &gate_})
    context.MatMul(context.Temporary(part->reduced), {into(part->up, part->out)});
  for (const Convolved* part : {&query_, &key_, &value_}) {
    device.CausalConv(context.Temporary(part->projected), context.Vector(part->taps),
                      /*dilation=*/1, context.Slots(part->last_rows),
                      context.Temporary(part->out).JoinHeads());
  }
  device.DeltaRule({.shape = shape(),
                    .queries = context.Temporary(query_.out),
                    .keys = context.Temporary(key_.out),
                    .values = context.Temporary(value_.out),
                    .decays = context.Temporary(decay_.out),
                    .betas = context.Temporary(betas_),
                    .decay_bias = context.Vector(decay_bias_),
                    .decay_scale = context.Vector(decay_scale_),
                    .out = recalled,
                    .decay_bound = spec_.decay_bound},
                   context.Slots(memory_), context.workspace);
  context.Norm(recalled, output_norm_, recalled);
  device.Gate(context.Temporary(gate_.out).SplitHeads(spec_.heads), GateActivation::kSigmoid,
              recalled);
  context.MatMul(recalled.JoinHeads(), {context.Into(output_, context.x)});
}

}  // namespace shoal
