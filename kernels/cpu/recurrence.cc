#include "kernels/cpu/recurrence.h"

#include <algorithm>
#include <cstdint>

#include "common/rounding.h"
#include "kernels/cpu/for_each_row.h"
#include "kernels/recurrence.h"

namespace shoal::cpu {
namespace {

// Calls function(block, sequence, from, to) for each block of each span's state. `from` is null for
// zeros. Spans that continue one another are one task, which keeps the block in its cache.
template <typename Function>
void ForEachBlock(ThreadPool& pool, const RecurrentBatch& batch, int blocks, int64_t work,
                  const Function& function) {
  const auto spans = static_cast<int64_t>(batch.sequences.size);
  pool.Run(spans * blocks, work, [&](int64_t task, int /*thread*/) {
    size_t span = task / blocks;
    if (batch.Continues(span)) return;
    do {
      const auto [from, to] = batch.slots.data[span];
      function(static_cast<int>(task % blocks), batch.sequences.data[span],
               from < 0 ? nullptr : batch.state(from), batch.state(to));
    } while (batch.Continues(++span));
  });
}

// Some columns of one head, in a span's rows.
View Part(View x, const SequenceSpan& sequence, int head, int first_col, int cols) {
  return {x.at(sequence.first_row, head) + first_col, sequence.rows, 1, cols, x.row_stride};
}

}  // namespace

void CausalConv(const KernelSet& kernels, ThreadPool& pool, View x, DeviceSpan<const float> taps,
                int dilation, const RecurrentBatch& batch, View out) {
  const int count = static_cast<int>(taps.size / x.cols);
  const auto convolve = [&](int block, const SequenceSpan& sequence, const float* from, float* to) {
    const int first = block * kConvBlockCols;
    const int cols = std::min(kConvBlockCols, x.cols - first);
    if (from == nullptr) {
      for (int i = 0; i < (count - 1) * dilation; ++i)
        std::fill_n(to + i * x.cols + first, cols, 0.0F);
      from = to;
    }
    kernels.recurrent->convolve({.x = Part(x, sequence, 0, first, cols),
                                 .out = Part(out, sequence, 0, first, cols),
                                 .taps = taps.data + first * count,
                                 .tap_count = count,
                                 .dilation = dilation,
                                 .from = from + first,
                                 .to = to + first,
                                 .state_stride = x.cols});
  };
  ForEachBlock(pool, batch, CeilDiv(x.cols, kConvBlockCols), int64_t{x.rows} * x.cols * 2 * count,
               convolve);
}

void DeltaRule(const KernelSet& kernels, ThreadPool& pool, const DeltaRuleBatch& operands,
               const RecurrentBatch& batch) {
  const DeltaShape& shape = operands.shape;
  const int rows = operands.out.rows;
  ForEachRow(pool, rows, int64_t{2} * shape.key_heads * shape.key_dim,
             [&](int row) { kernels.recurrent->prepare_delta_row(operands, row); });

  const int decays = shape.decay_by_dim ? shape.key_dim : 1;
  const int per_head = DeltaBlocksPerHead(shape);
  const size_t floats = DeltaBlockFloats(shape);
  const auto advance = [&](int block, const SequenceSpan& sequence, const float* from, float* to) {
    to += block * floats;
    if (from == nullptr) std::fill_n(to, floats, 0.0F);
    from = from == nullptr ? to : from + block * floats;
    if (sequence.rows == 0) {
      if (from != to) std::copy_n(from, floats, to);
      return;
    }
    const int head = block / per_head;
    const int key_head = KeyHeadOf(shape, head);
    const int first = block % per_head * kDeltaBlockCols;
    const int cols = std::min(kDeltaBlockCols, shape.value_dim - first);
    kernels.recurrent->delta_rule(
        {.queries = Part(operands.queries, sequence, key_head, 0, shape.key_dim),
         .keys = Part(operands.keys, sequence, key_head, 0, shape.key_dim),
         .values = Part(operands.values, sequence, head, first, cols),
         .decays = Part(operands.decays, sequence, 0, head * decays, decays),
         .betas = Part(operands.betas, sequence, 0, head, 1),
         .out = Part(operands.out, sequence, head, first, cols),
         .from = from,
         .to = to,
         .decay_by_dim = shape.decay_by_dim});
  };
  ForEachBlock(pool, batch, shape.value_heads * per_head,
               rows * static_cast<int64_t>(DeltaStateFloats(shape)), advance);
}

}  // namespace shoal::cpu
