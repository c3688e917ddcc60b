#ifndef SHOAL_MODEL_LAYERS_COMPRESSOR_H_
#define SHOAL_MODEL_LAYERS_COMPRESSOR_H_

#include <optional>

#include "model/layers/layer_context.h"

namespace shoal {

// How heads are rotated.
struct RopeUse {
  void Apply(const LayerContext& context, View heads) const;

  int rope = -1;                       // Among the model's, or none.
  bool at_end = false;                 // Of a head, and not at its start.
  std::optional<RopePairing> pairing;  // In place of the rope's own.
};

struct CompressorSpec {
  struct Gates {
    TensorRef weight;
    TensorRef position_bias;  // A vector: a row for each place in a group.
  };
  struct LayerNorm {
    TensorRef weight;
    TensorRef bias;
  };

  int dim = 0;
  int ratio = 1;
  TensorRef values;                     // With twice `dim` rows if groups overlap.
  std::optional<LayerNorm> layer_norm;  // Before pooling.
  std::optional<Gates> gates;           // Without them, it takes the mean.
  std::optional<TensorRef> norm;        // After pooling.
  RopeUse rope;
};

// The part of a mixer that makes a cache's entry from each group of `ratio` tokens.
class Compressor {
 public:
  // `state` gets the ratio and the size of an entry from `spec`.
  Compressor(Declarer& module, const CompressorSpec& spec, StateSpec state);

  StateId cache() const { return cache_; }
  // Leaves the context's rows as they are.
  void Store(const LayerContext& context) const;

 private:
  int ratio_;
  RopeUse rope_;
  LinearId values_;
  LinearId gates_;
  VectorId position_bias_;
  VectorId layer_norm_;
  VectorId layer_norm_bias_;
  VectorId norm_;
  TemporaryId projected_;
  TemporaryId gate_logits_;
  TemporaryId pooled_;
  StateId cache_;
  StateId open_group_;
};

}  // namespace shoal

#endif  // SHOAL_MODEL_LAYERS_COMPRESSOR_H_
