#ifndef SHOAL_MODEL_LAYERS_MLA_H_
#define SHOAL_MODEL_LAYERS_MLA_H_

#include <optional>
#include <utility>
#include <vector>

#include "model/layers/indexer.h"
#include "model/layers/module.h"

namespace shoal {

struct MlaSpec {
  int heads = 0;
  int latent_dim = 0;
  int nope_dim = 0;  // A query head is nope_dim plain values, then rope_dim rotated ones.
  int rope_dim = 0;
  int value_dim = 0;
  float scale = 0;
  std::optional<TensorRef> norm;
  std::optional<TensorRef> query_down;  // With query_norm, if the model has a query rank.
  std::optional<TensorRef> query_norm;
  TensorRef query;
  TensorRef latent;  // latent_dim + rope_dim rows.
  TensorRef latent_norm;
  std::vector<TensorRef> key_up;    // For each head, latent_dim rows of nope_dim.
  std::vector<TensorRef> value_up;  // For each head, value_dim rows of latent_dim.
  TensorRef output;
  // Of query_norm and latent_norm. In transformers, most families ignore the model's own.
  float inner_epsilon = 1e-6F;
  std::optional<IndexerSpec> indexer;  // It needs a query rank.
};

// Multi-head latent attention. It always runs absorbed, on the latent.
class Mla final : public Module {
 public:
  explicit Mla(MlaSpec spec, TensorPart part = {})
      : Module(spec.norm), spec_(std::move(spec)), part_(std::move(part)) {
    if (!indexer_) DeclareKvProducts({latent_});
  }

  const MlaSpec& spec() const { return spec_; }
  // Every member keeps the latent.
  std::shared_ptr<const Module> PartFor(const TensorPart& part) const override {
    return std::make_shared<Mla>(spec_, part);
  }
  void AddTo(KernelScope& scope, KvType kv_type) const override;
  void Run(const LayerContext& context) const override;
  View StoreKv(const LayerContext& context) const override;

 private:
  int key_dim() const { return spec_.latent_dim + spec_.rope_dim; }
  int query_dim() const { return spec_.nope_dim + spec_.rope_dim; }
  int own_heads() const { return heads_.OwnCount(spec_.heads); }
  LinearId DeclareOwnHeads(std::span<const TensorRef> all) {
    return DeclareHeads(all.subspan(heads_.first(heads_.rank), own_heads()));
  }
  StateSpec CacheSpec() const;
  RotatedHeads KeysToRotate(const LayerContext& context) const;

  const MlaSpec spec_;
  const TensorPart part_;
  const Partition heads_ = CanBeDivided({spec_.query}) ? part_.Divide(spec_.heads) : Partition();
  const Partition value_cols_ = DeclareGather(heads_.Times(spec_.value_dim));
  const LinearId query_down_ = DeclareLinear(spec_.query_down);
  const VectorId query_norm_ = DeclareVector(spec_.query_norm);
  const LinearId query_ = DeclareLinear(heads_.Times(query_dim()).OwnRows(spec_.query));
  const LinearId latent_ = DeclareLinear(spec_.latent);
  const VectorId latent_norm_ = DeclareVector(spec_.latent_norm);
  const LinearId key_up_ = DeclareOwnHeads(spec_.key_up);
  const LinearId value_up_ = DeclareOwnHeads(spec_.value_up);
  const LinearId output_ = DeclarePart({spec_.output}, part_);
  const TemporaryId low_rank_ = DeclareTemporary(1, query_down_.matrix.rows);
  const TemporaryId keys_ = DeclareTemporary(1, key_dim());
  const TemporaryId queries_ = DeclareTemporary(own_heads(), query_dim());
  const TemporaryId absorbed_ = DeclareTemporary(own_heads(), key_dim());
  const TemporaryId attended_ = DeclareTemporary(own_heads(), spec_.latent_dim);
  const TemporaryId values_ = DeclareTemporary(1, spec_.heads* spec_.value_dim);
  const StateId cache_ = DeclareState(CacheSpec());
  const std::optional<Indexer> indexer_ = DeclareIndexer(*this, spec_.indexer);
};

}  // namespace shoal

#endif  // SHOAL_MODEL_LAYERS_MLA_H_
