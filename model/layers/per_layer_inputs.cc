#include "model/layers/per_layer_inputs.h"

#include <cmath>
#include <numbers>

#include "model/layers/connections.h"
#include "model/layers/layer_context.h"

namespace shoal {

void PerLayerInputs::Run(const LayerContext& context) const {
  constexpr float kHalfPower = std::numbers::sqrt2_v<float> / 2;
  const View inputs = context.stream.Cols(spec_.column, spec_.table.cols);
  const View projected = context.Temporary(projected_);
  const View by_layer = projected.SplitHeads(projected.cols / spec_.norm.cols);
  context.device.Embed(context.Into(table_, {}).matrix, context.tokens,
                       kHalfPower * std::sqrt(static_cast<float>(by_layer.cols)), inputs);
  context.MatMul(context.Residual(), {context.Into(projection_, projected)});
  // As if it had been divided by the root of the width.
  context.device.RmsNorm(by_layer, context.Vector(norm_),
                         context.norm_epsilon * static_cast<float>(context.x.cols), by_layer);
  context.device.AddScaled(projected, kHalfPower, inputs);
}

void PerLayerGate::Run(const LayerContext& context) const {
  const View gated = context.Temporary(gated_);
  context.MatMul(context.Residual(), {context.Into(gate_, gated)});
  context.device.Run(ActivateOp{.x = gated,
                                .out = gated,
                                .activation = Activation::kGelu,
                                .times = context.stream.Cols(spec_.column, gated.cols)});
  context.MatMul(gated, {context.Into(projection_, context.x)});
  AddNormed(context, norm_, scale_);
}

}  // namespace shoal
