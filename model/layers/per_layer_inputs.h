#ifndef SHOAL_MODEL_LAYERS_PER_LAYER_INPUTS_H_
#define SHOAL_MODEL_LAYERS_PER_LAYER_INPUTS_H_

#include <optional>

#include "model/layers/module.h"

// An embedding of each token for each layer, which the stream carries from the model's input.
namespace shoal {

struct PerLayerInputsSpec {
  int column = 0;  // In the stream.
  TensorRef table;
  TensorRef projection;  // Of the token's usual embedding.
  TensorRef norm;        // Of one layer's part of that.
};

class PerLayerInputs final : public PortableModule {
 public:
  explicit PerLayerInputs(const PerLayerInputsSpec& spec) : spec_(spec) {}

  void Run(const LayerContext& context) const override;

 private:
  const PerLayerInputsSpec spec_;
  const LinearId table_ = DeclareTable(spec_.table);
  const LinearId projection_ = DeclareLinear(spec_.projection);
  const VectorId norm_ = DeclareVector(spec_.norm);
  const TemporaryId projected_ = DeclareTemporary(1, spec_.projection.rows);
};

struct PerLayerGateSpec {
  int column = 0;  // Of this layer's input.
  TensorRef gate;
  TensorRef projection;
  TensorRef norm;
  std::optional<TensorRef> scale;  // One number, for the sum.
};

// Adds a layer's own input to the residual stream, gated by that stream.
class PerLayerGate final : public PortableModule {
 public:
  explicit PerLayerGate(const PerLayerGateSpec& spec) : spec_(spec) {}

  const PerLayerGateSpec& spec() const { return spec_; }
  void Run(const LayerContext& context) const override;

 private:
  const PerLayerGateSpec spec_;
  const LinearId gate_ = DeclareLinear(spec_.gate);
  const LinearId projection_ = DeclareLinear(spec_.projection);
  const VectorId norm_ = DeclareVector(spec_.norm);
  const VectorId scale_ = DeclareVector(spec_.scale);
  const TemporaryId gated_ = DeclareTemporary(1, spec_.gate.rows);
};

}  // namespace shoal

#endif  // SHOAL_MODEL_LAYERS_PER_LAYER_INPUTS_H_
