#ifndef SHOAL_MODEL_LAYERS_GQA_H_
#define SHOAL_MODEL_LAYERS_GQA_H_

#include <optional>

#include "model/layers/indexer.h"
#include "model/layers/module.h"

namespace shoal {

struct GqaSpec {
  int heads = 0;
  int kv_heads = 0;
  int head_dim = 0;
  float scale = 0;     // Multiplies the scores.
  int window = 0;      // The most positions that a query sees, its own included. Zero for all.
  bool gated = false;  // Each head of `query` is followed by a gate for its output.
  std::optional<TensorRef> norm;
  LinearSpec query;
  LinearSpec key;    // Unused with a lender.
  LinearSpec value;  // Likewise, and with values_from_keys.
  LinearSpec output;
  std::optional<TensorRef> query_norm;  // Before RoPE. Of each head, or of all as one.
  std::optional<TensorRef> key_norm;
  std::optional<TensorRef> sinks;  // A score for each head, whose weight goes to no value.
  bool value_norm = false;         // Of each head, with no weight.
  bool values_from_keys = false;   // As they are before their norm. It needs value_norm.
  int lender = -1;                 // An earlier layer, whose keys and values it attends to.
  int rope = 0;                    // Among the model's.
  std::optional<int> query_rope;   // If the queries have another.
  std::optional<IndexerSpec> indexer;
};

// Grouped-query attention.
class Gqa final : public Module {
 public:
  explicit Gqa(const GqaSpec& spec) : Module(spec.norm), spec_(spec) {}

  const GqaSpec& spec() const { return spec_; }
  void AddTo(KernelScope& scope, KvType kv_type) const override;
  void Run(const LayerContext& context) const override;

 private:
  StateSpec CacheSpec() const;
  void NormAndRope(const LayerContext& context, View queries, View keys) const;

  const GqaSpec spec_;
  const LinearId query_ = DeclareLinear(spec_.query);
  const LinearId key_ = spec_.lender < 0 ? DeclareLinear(spec_.key) : LinearId();
  const LinearId value_ =
      spec_.lender < 0 && !spec_.values_from_keys ? DeclareLinear(spec_.value) : LinearId();
  const LinearId output_ = DeclareLinear(spec_.output);
  const VectorId query_norm_ = DeclareVector(spec_.query_norm);
  const VectorId key_norm_ = DeclareVector(spec_.key_norm);
  const VectorId sinks_ = DeclareVector(spec_.sinks);
  const TemporaryId queries_ =
      DeclareTemporary(spec_.heads, (spec_.gated ? 2 : 1) * spec_.head_dim);
  const TemporaryId keys_ = DeclareTemporary(spec_.kv_heads, spec_.head_dim);
  const TemporaryId values_ = DeclareTemporary(spec_.kv_heads, spec_.head_dim);
  const TemporaryId attended_ = DeclareTemporary(spec_.heads, spec_.head_dim);
  const StateId cache_ = DeclareState(CacheSpec());
  const std::optional<Indexer> indexer_ = DeclareIndexer(*this, spec_.indexer);
};

}  // namespace shoal

#endif  // SHOAL_MODEL_LAYERS_GQA_H_
