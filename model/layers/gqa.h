#ifndef SHOAL_MODEL_LAYERS_GQA_H_
#define SHOAL_MODEL_LAYERS_GQA_H_

#include <optional>
#include <utility>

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
  explicit Gqa(const GqaSpec& spec, TensorPart part = {})
      : Module(spec.norm), spec_(spec), part_(std::move(part)) {
    if (!indexer_) DeclareKvProducts({key_, value_});
  }

  const GqaSpec& spec() const { return spec_; }
  std::shared_ptr<const Module> PartFor(const TensorPart& part) const override {
    return std::make_shared<Gqa>(spec_, part);
  }
  void AddTo(KernelScope& scope, KvType kv_type) const override;
  void Run(const LayerContext& context) const override;
  View StoreKv(const LayerContext& context) const override;

 private:
  Partition DivideKvHeads() const;
  int query_cols() const { return (spec_.gated ? 2 : 1) * spec_.head_dim; }
  LinearId DeclareKv(const LinearSpec& linear) {
    return DeclareLinear(kv_heads_.Times(spec_.head_dim).OwnRows(linear));
  }
  StateSpec CacheSpec() const;
  RotatedHeads ToRotate(const LayerContext& context, View heads, VectorId norm) const;
  // Makes and stores the keys and values, unless they are lent, and makes the queries if wanted.
  void Project(const LayerContext& context, bool with_queries) const;

  const GqaSpec spec_;
  const TensorPart part_;
  const Partition kv_heads_ = DivideKvHeads();
  const Partition heads_ = kv_heads_.Times(spec_.heads / spec_.kv_heads);
  const Partition attended_cols_ = DeclareGather(heads_.Times(spec_.head_dim));
  const LinearId query_ = DeclareLinear(heads_.Times(query_cols()).OwnRows(spec_.query));
  const LinearId key_ = spec_.lender < 0 ? DeclareKv(spec_.key) : LinearId();
  const LinearId value_ =
      spec_.lender < 0 && !spec_.values_from_keys ? DeclareKv(spec_.value) : LinearId();
  const LinearId output_ = DeclarePart(spec_.output, part_);
  const VectorId query_norm_ = DeclareVector(spec_.query_norm);
  const VectorId key_norm_ = DeclareVector(spec_.key_norm);
  const VectorId sinks_ = DeclareVector(heads_.OwnValues(spec_.sinks));
  const TemporaryId queries_ = DeclareTemporary(heads_.OwnCount(spec_.heads), query_cols());
  const TemporaryId keys_ = DeclareTemporary(kv_heads_.OwnCount(spec_.kv_heads), spec_.head_dim);
  const TemporaryId values_ = DeclareTemporary(kv_heads_.OwnCount(spec_.kv_heads), spec_.head_dim);
  const TemporaryId attended_ = DeclareTemporary(1, spec_.heads* spec_.head_dim);
  const StateId cache_ = DeclareState(CacheSpec());
  const std::optional<Indexer> indexer_ = DeclareIndexer(*this, spec_.indexer);
};

}  // namespace shoal

#endif  // SHOAL_MODEL_LAYERS_GQA_H_
