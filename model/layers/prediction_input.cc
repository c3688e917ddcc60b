#include "model/layers/prediction_input.h"

#include "model/layers/layer_context.h"

namespace shoal {

void PredictionInput::Run(const LayerContext& context) const {
  const int width = context.x.cols;
  const View joined = context.Temporary(joined_);
  context.Norm(context.Residual(), hidden_norm_, joined.Cols(width, width));
  for (int stream = 0; stream < joined.heads; ++stream) {
    const View both = joined.JoinHeads().Cols(2 * stream * width, 2 * width);
    const View out = context.stream.Cols(stream * width, width);
    if (hidden_projection_.matrix.rows == 0) {
      context.device.Copy(context.x, both.Cols(0, width));
      context.MatMul(both, {context.Into(projection_, out)});
      continue;
    }
    const View embedded = joined.JoinHeads().Cols(0, width);
    if (stream == 0) context.MatMul(context.x, {context.Into(projection_, embedded)});
    context.MatMul(both.Cols(width, width), {context.Into(hidden_projection_, out)});
    context.device.AddScaled(embedded, 1, out);
  }
}

}  // namespace shoal
