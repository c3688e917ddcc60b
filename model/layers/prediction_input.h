#ifndef SHOAL_MODEL_LAYERS_PREDICTION_INPUT_H_
#define SHOAL_MODEL_LAYERS_PREDICTION_INPUT_H_

#include <optional>

#include "kernels/api/operands.h"
#include "model/layers/module.h"

namespace shoal {

// What comes before a multi-token-prediction layer: each of its streams from a token's embedding,
// and from that stream of the hidden state that led to the token.
class PredictionInput final : public Module {
 public:
  // `projection` takes the two side by side; or, with `hidden_projection`, the embedding alone.
  PredictionInput(const TensorRef& embedding_norm, const TensorRef& hidden_norm,
                  const TensorRef& projection,
                  const std::optional<TensorRef>& hidden_projection = std::nullopt, int streams = 1)
      : Module(embedding_norm),
        hidden_norm_(DeclareVector(hidden_norm)),
        projection_(DeclareLinear(projection)),
        hidden_projection_(DeclareLinear(hidden_projection)),
        joined_(DeclareTemporary(streams, 2 * projection.rows)) {}

  void AddTo(KernelScope& /*scope*/, KvType /*kv_type*/) const override {}
  // The context's rows are the embeddings. Its stream has the hidden states, and is replaced.
  void Run(const LayerContext& context) const override;

 private:
  const VectorId hidden_norm_;
  const LinearId projection_;
  const LinearId hidden_projection_;
  const TemporaryId joined_;
};

}  // namespace shoal

#endif  // SHOAL_MODEL_LAYERS_PREDICTION_INPUT_H_
