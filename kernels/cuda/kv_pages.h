#ifndef SHOAL_KERNELS_CUDA_KV_PAGES_H_
#define SHOAL_KERNELS_CUDA_KV_PAGES_H_

#include <cstddef>
#include <cstdint>

#include "kernels/api/operands.h"
#include "kernels/sparse.h"

// The KV cache on a card. For each head a page has a panel of keys and then one of values, unless
// the values are in the keys. A panel is [token][dim] of f16, or the same of int8 followed by
// [token][dim / 32] f16 scales. A sparse cache's may have fewer entries than tokens.
//
// Every stored value is finite: a product with a weight of zero must be zero, for the rows of a
// tile that may not see the token. A token that had anything else is stored as zeros with a NaN at
// its key's end, which spoils its score and so just the rows that see it.
namespace shoal::cuda {

inline constexpr int kScaleValues = 32;

// One entry's keys or values.
struct PanelRow {
  SHOAL_INLINE uint16_t* halves(int dims) const {
    return reinterpret_cast<uint16_t*>(panel) + slot * dims;
  }
  SHOAL_INLINE std::byte* codes(int dims) const { return panel + slot * dims; }
  SHOAL_INLINE uint16_t* scales(int dims) const {
    return reinterpret_cast<uint16_t*>(panel + entries * dims) + slot * dims / kScaleValues;
  }

  std::byte* panel;
  int slot;
  int entries = kPageTokens;
};

// Holds only what stays the same from one decode step to the next.
struct KvPages {
  KvPages(const PagedBatch& batch, const KvCache& cache)
      : shape(cache.shape),
        memory(cache.pages.data),
        head_bytes(KvPageBytes(shape) / shape.heads),
        key_bytes(KvPageBytes({shape.type, 1, shape.key_dim, 0, false, shape.sparse, shape.ratio})),
        sequences(batch.sequences.data),
        sequence_count(static_cast<int>(batch.sequences.size)),
        table(batch.pages.data) {}

  SHOAL_INLINE std::byte* keys(int page, int head) const {
    return memory + (int64_t{page} * shape.heads + head) * head_bytes;
  }
  SHOAL_INLINE std::byte* values(int page, int head) const { return keys(page, head) + key_bytes; }
  SHOAL_INLINE PanelRow KeyOf(int first_page, int head, int entry) const {
    return {keys(table[first_page + PageOfEntry(shape, entry)], head), SlotOfEntry(shape, entry),
            shape.page_entries()};
  }
  SHOAL_INLINE PanelRow ValueOf(PanelRow key) const {
    return {key.panel + key_bytes, key.slot, key.entries};
  }

  // The last sequence whose start(index) is at most `place`. Starts ascend from zero.
  template <typename Start>
  __device__ __forceinline__ int Find(int place, Start start) const {
    int low = 0;
    for (int high = sequence_count; high - low > 1;) {
      const int middle = (low + high) / 2;
      (start(middle) <= place ? low : high) = middle;
    }
    return low;
  }
  __device__ __forceinline__ int SpanOf(int row) const {
    return Find(row, [&](int i) { return sequences[i].first_row; });
  }
  __device__ __forceinline__ SequenceSpan SequenceOf(int row) const {
    return sequences[SpanOf(row)];
  }

  KvShape shape;
  std::byte* memory;
  size_t head_bytes;
  size_t key_bytes;
  const SequenceSpan* sequences;
  int sequence_count;
  const int32_t* table;
};

}  // namespace shoal::cuda

#endif  // SHOAL_KERNELS_CUDA_KV_PAGES_H_
