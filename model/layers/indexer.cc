#include "model/layers/indexer.h"

#include <algorithm>

namespace shoal {

Indexer::Indexer(Declarer& module, const IndexerSpec& spec) : spec_(spec) {
  if (!spec.scorer) return;
  const IndexerSpec::Scorer& scorer = *spec.scorer;
  const int heads = scorer.query.rows / std::max(scorer.keys.dim, 1);
  keys_.emplace(module, scorer.keys, StateSpec{.query_heads = heads, .is_index = true});
  query_ = module.DeclareLinear(scorer.query);
  query_norm_ = module.DeclareVector(scorer.query_norm);
  head_weights_ = module.DeclareLinear(scorer.head_weights);
  queries_ = module.DeclareTemporary(heads, scorer.keys.dim);
  weights_ = module.DeclareTemporary(1, heads);
  if (!spec.column) chosen_ = module.DeclareTemporary(1, spec.budget);
}

KernelScope::Sparse Indexer::ScopeFor(const KvShape& cache) const {
  return {.cache = cache,
          .group = spec_.group,
          .index_heads = queries_.heads,
          .index_dim = queries_.cols};
}

// The model's own scales of the scores are positive, so they change no choice and are left out.
Selection Indexer::Select(const LayerContext& context, View query_input) const {
  const Selection selection{
      spec_.column ? context.stream.Cols(*spec_.column, spec_.budget) : context.Temporary(chosen_),
      spec_.group, spec_.budget};
  if (!keys_) return selection;
  keys_->Store(context);
  IndexScan scan{context.Temporary(queries_),
                 {},
                 context.Pages(keys_->cache()),
                 context.Cache(keys_->cache())};
  if (scan.batch.longest / spec_.group <= spec_.budget) return selection;

  context.MatMul(query_input, {context.Into(query_, scan.queries.JoinHeads())});
  if (query_norm_.size > 0) context.Norm(scan.queries, query_norm_, scan.queries);
  spec_.scorer->query_rope.Apply(context, scan.queries);
  if (spec_.scorer->head_weights) {
    scan.weights = context.Temporary(weights_);
    context.MatMul(context.x, {context.Into(head_weights_, scan.weights)});
  }
  context.device.SelectEntries(scan, selection, context.workspace);
  return selection;
}

}  // namespace shoal
