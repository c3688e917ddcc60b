#ifndef SHOAL_KERNELS_SPARSE_H_
#define SHOAL_KERNELS_SPARSE_H_

#include <cstddef>
#include <cstdint>

#include "common/rounding.h"
#include "kernels/api/operands.h"
#include "kernels/arithmetic.h"

// The parts of sparse attention that every device shares.
namespace shoal {

// So many rows have their index scores in the workspace at once.
inline constexpr int kSelectionRows = 32;

// A power of two, so that a card's launches seldom change as a sequence grows.
SHOAL_INLINE int ScoreStride(int groups) {
  int stride = kPageTokens;
  while (stride < groups) stride *= 2;
  return stride;
}

// Adds a head to a group's index score. A NaN counts as zero, since it reaches the row anyway.
SHOAL_INLINE float AddIndexHead(float score, float weight, float dot) {
  return Fma(weight, dot > 0 ? dot : 0, score);
}

// A NaN's sign differs from device to device, and so may not decide its rank.
SHOAL_INLINE uint32_t RankOfScore(float score) {
  return (BitsOf(score) & kMagnitudeMask) > kInfinityBits ? 0 : OrderedBits(score);
}

// The workspace of sparse attention begins with a span for each row, as a sequence of its entries.
SHOAL_INLINE size_t RowSpansBytes(int rows) {
  return RoundUp(rows * sizeof(SequenceSpan), kDeviceAlignment);
}

// Where a sequence's entry lies: in which of its pages, and where in that.
SHOAL_INLINE int PageOfEntry(const KvShape& shape, int entry) {
  return ((entry + 1) * shape.ratio - 1) / kPageTokens;
}
SHOAL_INLINE int SlotOfEntry(const KvShape& shape, int entry) {
  return entry & (shape.page_entries() - 1);
}

// The entries that one row attends to, in order.
class SeenEntries {
 public:
  SHOAL_INLINE SeenEntries(const Selection& selection, int ratio, int window, int row, int position)
      : in_window_(position < window ? position + 1 : window),
        window_start_(position + 1 - in_window_),
        group_entries_(selection.group / ratio) {
    const int whole = (position + 1) / selection.group;
    const bool chooses = whole > selection.budget;
    chosen_ = chooses ? selection.chosen.at(row) : nullptr;
    selected_ = (chooses ? selection.budget : whole) * group_entries_;
    tail_start_ = whole * group_entries_;
    count_ = in_window_ + selected_ + (position + 1) / ratio - tail_start_;
  }

  SHOAL_INLINE int count() const { return count_; }
  SHOAL_INLINE bool InWindow(int i) const { return i < in_window_; }
  // Its index in its own cache.
  SHOAL_INLINE int Entry(int i) const {
    if (InWindow(i)) return window_start_ + i;
    i -= in_window_;
    if (i >= selected_) return tail_start_ + i - selected_;
    if (chosen_ == nullptr) return i;
    return static_cast<int>(BitsOf(chosen_[i / group_entries_])) * group_entries_ +
           i % group_entries_;
  }

 private:
  int in_window_;
  int window_start_;
  int group_entries_;
  int selected_;
  int tail_start_;
  int count_;
  const float* chosen_;
};

}  // namespace shoal

#endif  // SHOAL_KERNELS_SPARSE_H_
