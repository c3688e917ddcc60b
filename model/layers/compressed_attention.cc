#include "model/layers/compressed_attention.h"

#include <cmath>
#include <limits>

namespace shoal {

CompressedAttention::CompressedAttention(CompressedAttentionSpec spec)
    : Module(spec.norm), spec_(std::move(spec)) {
  if (!spec_.compressor) return;
  Declarer& module = *this;
  compressor_.emplace(module, *spec_.compressor,
                      StateSpec{.query_heads = spec_.heads,
                                .budget = spec_.indexer ? spec_.indexer->budget_tokens() : 0});
}

StateSpec CompressedAttention::WindowSpec() const {
  return {.kind = StateKind::kWindowed,
          .kv = {.heads = 1,
                 .key_dim = head_dim(),
                 .value_dim = head_dim(),
                 .values_in_keys = true,
                 .sparse = spec_.compressor.has_value()},
          .query_heads = spec_.heads,
          .window = spec_.window};
}

void CompressedAttention::AddTo(KernelScope& scope, KvType kv_type) const {
  scope.portable_ops = true;
  KvShape cache = WindowSpec().KvIn(kv_type);
  if (!spec_.compressor) {
    return scope.Add(KernelScope::Attention{cache, spec_.heads, /*windowed=*/true, /*sinks=*/true});
  }
  cache.ratio = spec_.compressor->ratio;
  KernelScope::Sparse sparse =
      indexer_ ? indexer_->ScopeFor(cache) : KernelScope::Sparse{cache, cache.ratio};
  sparse.windowed = true;
  scope.Add(sparse);
}

void CompressedAttention::Attend(const LayerContext& context) const {
  const View queries = context.Temporary(queries_);
  const View attended = context.Temporary(attended_);
  const AttentionRule rule{1 / std::sqrt(static_cast<float>(head_dim())), spec_.window,
                           context.Vector(sinks_)};
  if (!compressor_) {
    return context.device.PagedAttention(queries, context.Pages(window_), context.Cache(window_),
                                         rule, attended, context.workspace);
  }
  compressor_->Store(context);
  const KvCache compressed = context.Cache(compressor_->cache());
  const Selection all{{}, compressed.shape.ratio, std::numeric_limits<int>::max()};
  context.device.SparseAttention(
      queries,
      {context.Pages(compressor_->cache()), compressed,
       indexer_ ? indexer_->Select(context, context.Temporary(low_rank_)) : all,
       context.Pages(window_), context.Cache(window_)},
      rule, attended, context.workspace);
}

void CompressedAttention::Run(const LayerContext& context) const {
  const View low_rank = context.Temporary(low_rank_);
  const View queries = context.Temporary(queries_);
  const View keys = context.Temporary(keys_);
  const View attended = context.Temporary(attended_);
  const View reduced = context.Temporary(reduced_);
  const Rotation& rope = context.positions.ropes[spec_.rope];

  context.MatMul(context.x, {context.Into(query_down_, low_rank), context.Into(latent_, keys)});
  context.Norm(low_rank, query_norm_, low_rank);
  context.MatMul(low_rank, {context.Into(query_, queries.JoinHeads())});
  context.Norm(queries, {}, queries);
  context.NormAndRope({{}, {}, rope.Last(queries)},
                      {keys, context.Vector(latent_norm_), rope.Last(keys)}, rope,
                      context.norm_epsilon);
  context.Store(window_, keys);
  Attend(context);
  context.Rope(rope.Last(attended), context.positions.ropes[spec_.inverse_rope]);
  context.MatMul(attended.JoinHeads().SplitHeads(reduced.heads),
                 {context.Into(output_down_, reduced)});
  context.MatMul(reduced.JoinHeads(), {context.Into(output_, context.x)});
}

}  // namespace shoal
