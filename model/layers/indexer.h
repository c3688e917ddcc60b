#ifndef SHOAL_MODEL_LAYERS_INDEXER_H_
#define SHOAL_MODEL_LAYERS_INDEXER_H_

#include <optional>

#include "kernels/self_test/kernel_scope.h"
#include "model/layers/compressor.h"

namespace shoal {

struct IndexerSpec {
  struct Scorer {
    CompressorSpec keys;
    TensorRef query;  // Heads as large as the keys.
    std::optional<TensorRef> query_norm;
    RopeUse query_rope;
    std::optional<TensorRef> head_weights;  // Without them, heads count alike.
  };

  int budget_tokens() const { return group * budget; }

  int group = 1;                 // Tokens that are selected together.
  int budget = 0;                // Of groups.
  std::optional<Scorer> scorer;  // Without one, an earlier layer's selection stands.
  // If layers share selections: where the stream carries them.
  std::optional<int> column;
};

// The part of a sparse mixer that chooses what each row attends to.
class Indexer {
 public:
  Indexer(Declarer& module, const IndexerSpec& spec);

  KernelScope::Sparse ScopeFor(const KvShape& cache) const;
  // Makes keys and weights from the context's rows, and queries from `query_input`.
  Selection Select(const LayerContext& context, View query_input) const;

 private:
  IndexerSpec spec_;
  std::optional<Compressor> keys_;
  LinearId query_;
  VectorId query_norm_;
  LinearId head_weights_;
  TemporaryId queries_;
  TemporaryId weights_;
  TemporaryId chosen_;
};

inline std::optional<Indexer> DeclareIndexer(Declarer& module,
                                             const std::optional<IndexerSpec>& spec) {
  if (!spec) return std::nullopt;
  return Indexer(module, *spec);
}

}  // namespace shoal

#endif  // SHOAL_MODEL_LAYERS_INDEXER_H_
