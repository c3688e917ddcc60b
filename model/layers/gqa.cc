#include "model/layers/gqa.h"

#include <utility>

#include "kernels/self_test/kernel_scope.h"
#include "model/layers/layer_context.h"

namespace shoal {

// A norm of all the heads as one needs them all.
Partition Gqa::DivideKvHeads() const {
  const auto spans_heads = [&](const std::optional<TensorRef>& norm) {
    return norm && norm->cols > spec_.head_dim;
  };
  const bool divisible = !spans_heads(spec_.query_norm) && !spans_heads(spec_.key_norm) &&
                         CanBeDivided(spec_.query) && CanBeDivided(spec_.key) &&
                         CanBeDivided(spec_.value);
  return divisible ? part_.Divide(spec_.kv_heads) : Partition();
}

StateSpec Gqa::CacheSpec() const {
  return {.kind = spec_.window > 0 ? StateKind::kWindowed : StateKind::kPaged,
          .kv = {.heads = kv_heads_.OwnCount(spec_.kv_heads),
                 .key_dim = spec_.head_dim,
                 .value_dim = spec_.head_dim,
                 .sparse = spec_.indexer.has_value()},
          .query_heads = heads_.OwnCount(spec_.heads),
          .window = spec_.window,
          .budget = spec_.indexer ? spec_.indexer->budget_tokens() : 0,
          .lender = spec_.lender};
}

void Gqa::AddTo(KernelScope& scope, KvType kv_type) const {
  const KvShape cache = CacheSpec().KvIn(kv_type);
  scope.portable_ops |= indexer_ || spec_.value_norm;
  if (indexer_) return scope.Add(indexer_->ScopeFor(cache));
  scope.Add(KernelScope::Attention{cache, spec_.heads / spec_.kv_heads, spec_.window > 0,
                                   spec_.sinks.has_value()});
}

// A norm of all the heads as one is applied at once.
RotatedHeads Gqa::ToRotate(const LayerContext& context, View heads, VectorId norm) const {
  if (norm.size > spec_.head_dim)
    context.Norm(heads.JoinHeads(), std::exchange(norm, {}), heads.JoinHeads());
  return {heads, context.Vector(norm), context.positions.ropes[spec_.rope].First(heads)};
}

void Gqa::Project(const LayerContext& context, bool with_queries) const {
  const View projected = context.Temporary(queries_);
  const View keys = context.Temporary(keys_);
  const View values = context.Temporary(values_);
  const bool stores = spec_.lender < 0;

  const Product all[] = {context.Into(query_, projected.JoinHeads()),
                         context.Into(key_, keys.JoinHeads()),
                         context.Into(value_, values.JoinHeads())};
  const int end = !stores ? 1 : spec_.values_from_keys ? 2 : 3;
  context.device.MatMul(context.x, {all + (with_queries ? 0 : 1), all + end}, context.workspace);
  if (stores && spec_.value_norm) context.Norm(spec_.values_from_keys ? keys : values, {}, values);

  const RotatedHeads none{.rotated = {.heads = 0}};
  const RotatedHeads key_heads = stores ? ToRotate(context, keys, key_norm_) : none;
  const bool together = with_queries && !spec_.query_rope;
  if (with_queries) {
    context.NormAndRope(ToRotate(context, projected.Cols(0, spec_.head_dim), query_norm_),
                        together ? key_heads : none,
                        context.positions.ropes[spec_.query_rope.value_or(spec_.rope)],
                        context.norm_epsilon);
  }
  if (!stores) return;
  if (!together)
    context.NormAndRope(key_heads, none, context.positions.ropes[spec_.rope], context.norm_epsilon);
  context.Store(cache_, keys, values);
}

View Gqa::StoreKv(const LayerContext& context) const {
  Project(context, /*with_queries=*/false);
  const View keys = context.Temporary(keys_).JoinHeads();
  const View values = context.Temporary(values_).JoinHeads();
  context.OverflowUnstorable(keys);
  context.OverflowUnstorable(values);
  context.device.AddScaled(values, 0, keys);  // Zero times an infinity is a NaN.
  if (!kv_heads_.divided()) return keys;
  // The leader answers for the whole group.
  const Partition cols = kv_heads_.Times(spec_.head_dim);
  const View all = context.Temporary(attended_).Cols(0, cols.total());
  context.device.Copy(keys, cols.OwnCols(all));
  context.Gather(all, cols);
  return all;
}

void Gqa::Run(const LayerContext& context) const {
  const View projected = context.Temporary(queries_);
  const View queries = projected.Cols(0, spec_.head_dim);
  const View all_attended = context.Temporary(attended_);
  const View attended = attended_cols_.OwnCols(all_attended).SplitHeads(queries.heads);
  const PagedBatch& pages = context.Pages(cache_);
  const KvCache cache = context.Cache(cache_);
  const AttentionRule rule{spec_.scale, spec_.window, context.Vector(sinks_)};
  Device& device = context.device;

  Project(context, /*with_queries=*/true);
  if (indexer_) {
    device.SparseAttention(queries, {pages, cache, indexer_->Select(context, context.x)}, rule,
                           attended, context.workspace);
  } else {
    device.PagedAttention(queries, pages, cache, rule, attended, context.workspace);
  }
  if (spec_.gated) {
    device.Gate(projected.Cols(spec_.head_dim, spec_.head_dim), GateActivation::kSigmoid, attended);
  }
  context.Gather(all_attended, attended_cols_);
  context.Project(all_attended, output_, context.x);
}

}  // namespace shoal
