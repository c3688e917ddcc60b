#ifndef SHOAL_KERNELS_HOST_ENTRY_CACHE_H_
#define SHOAL_KERNELS_HOST_ENTRY_CACHE_H_

#include <cstddef>
#include <span>

#include "kernels/api/operands.h"
#include "kernels/sparse.h"

namespace shoal {

// One sequence in a cache whose pages are [head][entry][key, value], in model files' blocks. The
// reference keeps every cache so, and the CPU its sparse ones.
class EntryCache {
 public:
  EntryCache(const KvCache& cache, const PagedBatch& batch, int span);

  const KvShape& shape() const { return shape_; }
  DType type() const { return StorageType(shape_.type); }
  size_t value_offset() const { return value_offset_; }
  std::byte* key(int head, int entry) const {
    return memory_ + pages_[first_page_ + PageOfEntry(shape_, entry)] * page_bytes_ +
           head * head_bytes_ + SlotOfEntry(shape_, entry) * entry_bytes_;
  }
  // Unless the position has no entry.
  void Store(int head, int position, const float* key, const float* value) const;

 private:
  KvShape shape_;
  std::byte* memory_;
  const int32_t* pages_;
  int first_page_;
  size_t page_bytes_;
  size_t head_bytes_;
  size_t value_offset_;
  size_t entry_bytes_;
};

// What a row of sparse attention attends to, as positions from zero on.
class SparseRow {
 public:
  SparseRow(const SparseKv& kv, int window, int span, int row);

  int count() const { return seen_.count(); }
  const EntryCache& cache() const { return cache_; }
  const std::byte* key(int head, int i) const {
    return (seen_.InWindow(i) ? window_ : cache_).key(head, seen_.Entry(i));
  }

 private:
  SeenEntries seen_;
  EntryCache cache_;
  EntryCache window_;
};

// The index of the span that has this row.
int SpanOfRow(const PagedBatch& batch, int row);

// Writes the indexes of the best `budget` scores as a Selection has them. There are more than that.
void ChooseBestGroups(std::span<const float> scores, int budget, float* chosen);

}  // namespace shoal

#endif  // SHOAL_KERNELS_HOST_ENTRY_CACHE_H_
