#ifndef SHOAL_MODEL_LAYERS_COMPRESSED_ATTENTION_H_
#define SHOAL_MODEL_LAYERS_COMPRESSED_ATTENTION_H_

#include <optional>
#include <utility>
#include <vector>

#include "model/layers/indexer.h"

namespace shoal {

struct CompressedAttentionSpec {
  int heads = 0;
  int window = 0;
  int rope = 0;          // Among the model's. It turns the end of a head,
  int inverse_rope = 0;  // and this turns the result back, since values are keys.
  TensorRef norm;
  TensorRef query_down;
  TensorRef query_norm;
  TensorRef query;
  TensorRef latent;  // The one key.
  TensorRef latent_norm;
  TensorRef sinks;
  std::vector<TensorRef> output_down;  // For each group of heads.
  TensorRef output;
  std::optional<CompressorSpec> compressor;
  std::optional<IndexerSpec> indexer;  // Without it, a row sees every compressed entry.
};

// Attention to a short window of tokens, and to all that came before in compressed form.
class CompressedAttention final : public Module {
 public:
  explicit CompressedAttention(CompressedAttentionSpec spec);

  const CompressedAttentionSpec& spec() const { return spec_; }
  void AddTo(KernelScope& scope, KvType kv_type) const override;
  void Run(const LayerContext& context) const override;

 private:
  int head_dim() const { return spec_.latent.rows; }
  StateSpec WindowSpec() const;
  void Attend(const LayerContext& context) const;

  const CompressedAttentionSpec spec_;
  const LinearId query_down_ = DeclareLinear(spec_.query_down);
  const VectorId query_norm_ = DeclareVector(spec_.query_norm);
  const LinearId query_ = DeclareLinear(spec_.query);
  const LinearId latent_ = DeclareLinear(spec_.latent);
  const VectorId latent_norm_ = DeclareVector(spec_.latent_norm);
  const VectorId sinks_ = DeclareVector(spec_.sinks);
  const LinearId output_down_ = DeclareHeads(spec_.output_down);
  const LinearId output_ = DeclareLinear(spec_.output);
  const TemporaryId low_rank_ = DeclareTemporary(1, spec_.query_down.rows);
  const TemporaryId queries_ = DeclareTemporary(spec_.heads, head_dim());
  const TemporaryId keys_ = DeclareTemporary(1, head_dim());
  const TemporaryId attended_ = DeclareTemporary(spec_.heads, head_dim());
  const TemporaryId reduced_ =
      DeclareTemporary(output_down_.matrix.heads, output_down_.matrix.rows);
  const StateId window_ = DeclareState(WindowSpec());
  const std::optional<Indexer> indexer_ = DeclareIndexer(*this, spec_.indexer);
  std::optional<Compressor> compressor_;
};

}  // namespace shoal

#endif  // SHOAL_MODEL_LAYERS_COMPRESSED_ATTENTION_H_
