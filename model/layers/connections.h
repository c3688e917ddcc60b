#ifndef SHOAL_MODEL_LAYERS_CONNECTIONS_H_
#define SHOAL_MODEL_LAYERS_CONNECTIONS_H_

#include <optional>

#include "model/layers/module.h"

namespace shoal {

// How a mixer or an FFN reads the stream, and how its output joins it, if not by plain addition.
// Run() writes the context's rows to the stream. One that only reads can end a model.
class Connection : public PortableModule {
 public:
  // Gives the input: a part of the stream, or the context's rows.
  virtual View Read(const LayerContext& context) const = 0;
};

struct PostNormSpec {
  TensorRef norm;
  std::optional<TensorRef> scale;  // One number, for the sum.
};

// Normalizes the output before it is added.
class PostNorm final : public Connection {
 public:
  explicit PostNorm(const PostNormSpec& spec) : spec_(spec) {}

  const PostNormSpec& spec() const { return spec_; }
  View Read(const LayerContext& context) const override;
  void Run(const LayerContext& context) const override;

 private:
  const PostNormSpec spec_;
  const VectorId norm_ = DeclareVector(spec_.norm);
  const VectorId scale_ = DeclareVector(spec_.scale);
};

struct GatedStreamsSpec {
  int streams = 0;
  TensorRef norm;  // Of each stream in turn.
  TensorRef down;
  TensorRef up;
  std::optional<TensorRef> inject;  // If it writes.
};

// Reads the mean of the streams, gated value by value, and adds the output to each with a gain.
class GatedStreams final : public Connection {
 public:
  explicit GatedStreams(const GatedStreamsSpec& spec) : spec_(spec) {}

  const GatedStreamsSpec& spec() const { return spec_; }
  View Read(const LayerContext& context) const override;
  void Run(const LayerContext& context) const override;

 private:
  const GatedStreamsSpec spec_;
  const VectorId norm_ = DeclareVector(spec_.norm);
  const LinearId down_ = DeclareLinear(spec_.down);
  const LinearId inject_ = DeclareLinear(spec_.inject);
  const LinearId up_ = DeclareLinear(spec_.up);
  const TemporaryId normed_ = DeclareTemporary(1, spec_.norm.cols);
  const TemporaryId reduced_ = DeclareTemporary(1, spec_.down.rows);
  const TemporaryId gates_ = DeclareTemporary(1, spec_.norm.cols);
};

struct MixedStreamsSpec {
  TensorRef logits;  // As a SinkhornOp takes them.
  TensorRef bias;
  TensorRef scales;
  int iterations = 0;
  float epsilon = 0;
};

// Manifold-constrained hyper-connections: the streams are also mixed with each other.
class MixedStreams final : public Connection {
 public:
  explicit MixedStreams(const MixedStreamsSpec& spec) : spec_(spec) {}

  const MixedStreamsSpec& spec() const { return spec_; }
  View Read(const LayerContext& context) const override;
  void Run(const LayerContext& context) const override;

 private:
  const MixedStreamsSpec spec_;
  const LinearId logits_ = DeclareLinear(spec_.logits);
  const VectorId bias_ = DeclareVector(spec_.bias);
  const VectorId scales_ = DeclareVector(spec_.scales);
  const TemporaryId normed_ = DeclareTemporary(1, spec_.logits.cols);
};

// Reads the mean of the streams.
class MeanOfStreams final : public Connection {
 public:
  View Read(const LayerContext& context) const override;
  void Run(const LayerContext& /*context*/) const override {}
};

// Adds the context's rows to its one stream after a norm, and scales the sum unless that is empty.
void AddNormed(const LayerContext& context, VectorId norm, VectorId scale);

}  // namespace shoal

#endif  // SHOAL_MODEL_LAYERS_CONNECTIONS_H_
