#include "kernels/cpu/selection.h"

#include <algorithm>
#include <span>

#include "common/rounding.h"
#include "kernels/host/entry_cache.h"

namespace shoal::cpu {
namespace {

constexpr int kTaskGroups = 8 * kPageTokens;

// For up to kSelectionRows rows of one span, which share the work of turning its keys.
void SelectForRows(const AttentionKernels& kernels, ThreadPool& pool, const IndexScan& scan,
                   const Selection& selection, const EntryCache& keys, const SequenceSpan& rows,
                   float* scores) {
  const auto groups_of = [&](int i) { return (rows.first_position + i + 1) / selection.group; };
  const int groups = groups_of(rows.rows - 1);
  const int64_t stride = RoundUp(groups, kPageTokens);
  const int64_t work = stride * rows.rows * scan.queries.heads * scan.queries.cols;
  pool.Run(CeilDiv(groups, kTaskGroups), work, [&](int64_t task, int /*thread*/) {
    alignas(kDeviceAlignment) std::byte page[kMostIndexDim * kPageTokens * sizeof(uint16_t)];
    const int begin = static_cast<int>(task) * kTaskGroups;
    for (int first = begin; first < std::min(groups, begin + kTaskGroups); first += kPageTokens) {
      const std::byte* entries[kPageTokens];
      for (int i = 0; i < kPageTokens; ++i)
        entries[i] = keys.key(0, std::min(first + i, groups - 1));
      kernels.transpose_keys(entries, scan.queries.cols, page);
      for (int i = 0; i < rows.rows; ++i) {
        const int row = rows.first_row + i;
        kernels.score_index(page, scan.queries.Rows(row, 1),
                            scan.weights.data != nullptr ? scan.weights.at(row) : nullptr,
                            scores + i * stride + first);
      }
    }
  });
  pool.Run(rows.rows, 32 * stride * rows.rows, [&](int64_t i, int /*thread*/) {
    ChooseBestGroups(std::span(scores + i * stride, groups_of(i)), selection.budget,
                     selection.chosen.at(rows.first_row + i));
  });
}

}  // namespace

void SelectEntries(const KernelSet& kernels, ThreadPool& pool, const IndexScan& scan,
                   const Selection& selection, DeviceBytes workspace) {
  const int64_t first_choosing = (selection.budget + int64_t{1}) * selection.group - 1;
  for (int span = 0; span < scan.batch.sequences.size; ++span) {
    const SequenceSpan& sequence = scan.batch.sequences.data[span];
    const EntryCache keys(scan.keys, scan.batch, span);
    for (int i = std::clamp<int64_t>(first_choosing - sequence.first_position, 0, sequence.rows);
         i < sequence.rows; i += kSelectionRows) {
      SelectForRows(*kernels.attention, pool, scan, selection, keys,
                    {sequence.first_row + i, std::min(kSelectionRows, sequence.rows - i),
                     sequence.first_position + i},
                    workspace.as<float>().data);
    }
  }
}

}  // namespace shoal::cpu
