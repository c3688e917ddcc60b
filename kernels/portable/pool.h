#ifndef SHOAL_KERNELS_PORTABLE_POOL_H_
#define SHOAL_KERNELS_PORTABLE_POOL_H_

#include <cstddef>

#include "common/rounding.h"
#include "kernels/api/operands.h"
#include "kernels/arithmetic.h"
#include "kernels/portable/team.h"

namespace shoal {

// Pools each group of `ratio` tokens, column by column, by the softmax of their gates. A row's
// output is for its group so far. The softmax runs token by token, so its state is small.
//
// If groups overlap, rows are twice as wide: the second half is for the token's own group, and the
// first half for the next.
struct PoolOp {
  static constexpr int kPartCols = 128;
  enum Sum { kLargest, kTotal, kWeighted, kSums };

  static size_t StateFloats(int cols, bool overlaps) {
    return RoundUp<size_t>((overlaps ? 2 : 1) * kSums * cols, kDeviceAlignment / sizeof(float));
  }
  // Its rows are the batch's spans.
  OpExtent Extent() const {
    return {static_cast<int>(batch.sequences.size), CeilDiv(out.cols, int{kPartCols}), kPartCols};
  }

  template <typename Team>
  SHOAL_BY_TEAM void Run(Team team, int span, int part) const {
    if (batch.Continues(span)) return;
    const int first = part * kPartCols;
    const int count = out.cols - first < kPartCols ? out.cols - first : kPartCols;
    const bool overlaps = values.cols > out.cols;
    do {
      const StateSlots slots = batch.slots.data[span];
      const float* before = slots.from < 0 ? nullptr : batch.state(slots.from) + first;
      float* own = batch.state(slots.to) + first;
      float* next = overlaps ? own + kSums * out.cols : nullptr;
      Begin(team, count, before, own);
      if (overlaps)
        Begin(team, count, before != nullptr ? before + kSums * out.cols : nullptr, next);
      const SequenceSpan sequence = batch.sequences.data[span];
      for (int row = sequence.first_row; row < sequence.first_row + sequence.rows; ++row) {
        const int place = (sequence.first_position + row - sequence.first_row) % ratio;
        if (place == 0) Begin(team, count, next, own);
        if (place == 0 && overlaps) Begin(team, count, nullptr, next);
        if (overlaps) Add(team, count, row, place, first, next);
        Add(team, count, row, place, first + values.cols - out.cols, own);
        float* to = out.at(row) + first;
        const int cols = out.cols;
        team.ForEach(count,
                     [=](int i) { to[i] = own[kWeighted * cols + i] / own[kTotal * cols + i]; });
      }
    } while (batch.Continues(++span));
  }

  View values;
  View gates;         // Empty for the mean.
  const float* bias;  // Of gates: a row for each place in a group.
  int ratio;
  RecurrentBatch batch;
  View out;

 private:
  // Continues the sums `from`, or begins afresh if that is null.
  template <typename Team>
  SHOAL_BY_TEAM void Begin(Team team, int count, const float* from, float* to) const {
    for (int sum = 0; sum < kSums; ++sum) {
      const int offset = sum * out.cols;
      const float fresh = sum == kLargest ? -kInfinity : 0;
      team.ForEach(count,
                   [=](int i) { to[offset + i] = from != nullptr ? from[offset + i] : fresh; });
    }
  }

  template <typename Team>
  SHOAL_BY_TEAM void Add(Team team, int count, int row, int place, int first, float* sums) const {
    const int cols = out.cols;
    const float* value = values.at(row) + first;
    const auto add = [=](int i, float gate) {
      const float old = sums[kLargest * cols + i];
      const float largest = gate > old ? gate : old;
      const float keep = Exp(old - largest);
      const float weight = Exp(gate - largest);
      sums[kLargest * cols + i] = largest;
      sums[kTotal * cols + i] = Fma(sums[kTotal * cols + i], keep, weight);
      sums[kWeighted * cols + i] = Fma(value[i], weight, sums[kWeighted * cols + i] * keep);
    };
    if (gates.cols == 0) return team.ForEach(count, [=](int i) { add(i, 0); });
    const float* gate = gates.at(row) + first;
    const float* own_bias = bias + place * values.cols + first;
    team.ForEach(count, [=](int i) { add(i, NanUnlessFinite(gate[i] + own_bias[i])); });
  }
};

}  // namespace shoal

#endif  // SHOAL_KERNELS_PORTABLE_POOL_H_
