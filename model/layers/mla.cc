#include "model/layers/mla.h"

#include "kernels/self_test/kernel_scope.h"
#include "model/layers/layer_context.h"

namespace shoal {

StateSpec Mla::CacheSpec() const {
  return {.kv = {.heads = 1,
                 .key_dim = key_dim(),
                 .value_dim = spec_.latent_dim,
                 .values_in_keys = true,
                 .sparse = spec_.indexer.has_value()},
          .query_heads = own_heads(),
          .budget = spec_.indexer ? spec_.indexer->budget_tokens() : 0};
}

void Mla::AddTo(KernelScope& scope, KvType kv_type) const {
  const KvShape cache = CacheSpec().KvIn(kv_type);
  if (!indexer_) return scope.Add(KernelScope::Attention{cache, own_heads()});
  scope.Add(indexer_->ScopeFor(cache));
  scope.portable_ops = true;
}

RotatedHeads Mla::KeysToRotate(const LayerContext& context) const {
  const View keys = context.Temporary(keys_);
  return {keys.Cols(0, spec_.latent_dim), context.Vector(latent_norm_),
          context.positions.ropes[0].Last(keys)};
}

View Mla::StoreKv(const LayerContext& context) const {
  const View keys = context.Temporary(keys_);
  context.Project(context.x, latent_, keys);
  context.NormAndRope(KeysToRotate(context), {.rotated = {.heads = 0}}, context.positions.ropes[0],
                      spec_.inner_epsilon);
  context.Store(cache_, keys);
  context.OverflowUnstorable(keys);
  return keys;
}

// Keys and values are never expanded. Each query is moved into the latent space instead, and what
// it attends to is moved back out.
void Mla::Run(const LayerContext& context) const {
  const View low_rank = context.Temporary(low_rank_);
  const View keys = context.Temporary(keys_);
  const View queries = context.Temporary(queries_);
  const View absorbed = context.Temporary(absorbed_);
  const View attended = context.Temporary(attended_);
  const View values = context.Temporary(values_);
  const PagedBatch& pages = context.Pages(cache_);
  const KvCache cache = context.Cache(cache_);
  const Rotation& rope = context.positions.ropes[0];
  Device& device = context.device;

  if (spec_.query_down) {
    context.MatMul(context.x, {context.Into(query_down_, low_rank), context.Into(latent_, keys)});
    device.RmsNorm(low_rank, context.Vector(query_norm_), spec_.inner_epsilon, low_rank);
    context.MatMul(low_rank, {context.Into(query_, queries.JoinHeads())});
  } else {
    context.MatMul(context.x,
                   {context.Into(query_, queries.JoinHeads()), context.Into(latent_, keys)});
  }
  context.NormAndRope({{}, {}, rope.Last(queries)}, KeysToRotate(context), rope,
                      spec_.inner_epsilon);
  context.Store(cache_, keys);

  context.MatMul(queries.Cols(0, spec_.nope_dim),
                 {context.Into(key_up_, absorbed.Cols(0, spec_.latent_dim))});
  device.Copy(queries.Cols(spec_.nope_dim, spec_.rope_dim),
              absorbed.Cols(spec_.latent_dim, spec_.rope_dim));
  if (indexer_) {
    device.SparseAttention(absorbed, {pages, cache, indexer_->Select(context, low_rank)},
                           {spec_.scale}, attended, context.workspace);
  } else {
    device.PagedAttention(absorbed, pages, cache, {spec_.scale}, attended, context.workspace);
  }
  context.MatMul(attended,
                 {context.Into(value_up_, value_cols_.OwnCols(values).SplitHeads(own_heads()))});
  context.Gather(values, value_cols_);
  context.Project(values, output_, context.x);
}

}  // namespace shoal
