#include "kernels/host/entry_cache.h"

#include <algorithm>
#include <array>

#include "kernels/quant/row_codec.h"

namespace shoal {

EntryCache::EntryCache(const KvCache& cache, const PagedBatch& batch, int span)
    : shape_(cache.shape),
      memory_(cache.pages.data),
      pages_(batch.pages.data),
      first_page_(batch.sequences.data[span].first_page),
      page_bytes_(KvPageBytes(shape_)),
      head_bytes_(page_bytes_ / shape_.heads),
      value_offset_(shape_.values_in_keys ? 0 : FileRowBytes(type(), shape_.key_dim)),
      entry_bytes_(
          FileRowBytes(type(), shape_.key_dim + (shape_.values_in_keys ? 0 : shape_.value_dim))) {}

void EntryCache::Store(int head, int position, const float* key, const float* value) const {
  if ((position + 1) % shape_.ratio != 0) return;
  std::byte* to = this->key(head, position / shape_.ratio);
  EncodeRow(type(), std::span(key, shape_.key_dim), to);
  if (!shape_.values_in_keys)
    EncodeRow(type(), std::span(value, shape_.value_dim), to + value_offset_);
}

SparseRow::SparseRow(const SparseKv& kv, int window, int span, int row)
    : seen_(kv.selection, kv.cache.shape.ratio, window, row,
            kv.batch.sequences.data[span].first_position + row -
                kv.batch.sequences.data[span].first_row),
      cache_(kv.cache, kv.batch, span),
      window_(window > 0 ? EntryCache(kv.window_cache, kv.window_batch, span) : cache_) {}

int SpanOfRow(const PagedBatch& batch, int row) {
  const std::span spans(batch.sequences.data, batch.sequences.size);
  const auto is_before = [row](const SequenceSpan& span) {
    return span.first_row + span.rows <= row;
  };
  return static_cast<int>(std::ranges::partition_point(spans, is_before) - spans.begin());
}

// Finds the least chosen score a byte at a time, from the highest.
void ChooseBestGroups(std::span<const float> scores, int budget, float* chosen) {
  uint32_t least = 0;
  int ties = budget;
  for (int shift = 24; shift >= 0; shift -= 8) {
    std::array<int, 256> counts = {};
    for (const float score : scores) {
      const uint32_t bits = (RankOfScore(score) ^ least) >> shift;
      if (bits < counts.size()) ++counts[bits];
    }
    uint32_t byte = counts.size() - 1;
    for (; counts[byte] < ties; --byte) ties -= counts[byte];
    least |= byte << shift;
  }
  for (uint32_t i = 0; i < scores.size(); ++i) {
    const uint32_t bits = RankOfScore(scores[i]);
    if (bits > least || (bits == least && ties-- > 0)) *chosen++ = FloatOf(i);
  }
}

}  // namespace shoal
