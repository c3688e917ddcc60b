#include "kernels/api/shapes.h"

#include <algorithm>

#include "common/rounding.h"
#include "kernels/api/workspace.h"
#include "kernels/cuda/attention_splits.h"
#include "kernels/quant/activations.h"
#include "kernels/recurrence.h"
#include "kernels/sparse.h"

namespace shoal {
namespace {

template <typename Workspace, typename... Arguments>
size_t Measure(const Arguments&... arguments) {
  Arena arena;
  [[maybe_unused]] const Workspace workspace(arena, arguments...);
  return arena.used();
}

}  // namespace

size_t PackedMatrixBytes(DType type, int rows, int cols) {
  return RoundUp(RoundUp<size_t>(rows, kRowGroup) * FileRowBytes(type, cols), kDeviceAlignment);
}

ActivationFormat ActivationFormatFor(DType weights) {
  const int block = InfoOf(weights).block_values;
  if (block == 1) return ActivationFormat::kF32;
  return block == 32 ? ActivationFormat::kInt8By32 : ActivationFormat::kInt8By256;
}

size_t ActivationRowBytes(ActivationFormat format, int cols) {
  if (format == ActivationFormat::kF32) return cols * sizeof(float);
  return format == ActivationFormat::kInt8By32 ? cols / 32 * sizeof(ActivationBlock<32>)
                                               : cols / 256 * sizeof(ActivationBlock<256>);
}

ActivationFormat FfnShape::input_format() const {
  const ActivationFormat format = ActivationFormatFor(gate_type);
  return format == ActivationFormatFor(up_type) ? format : ActivationFormat::kF32;
}

size_t FfnShape::BiasBytes(int count) const {
  return biased ? RoundUp(count * sizeof(float), kDeviceAlignment) : 0;
}

size_t DeltaStateFloats(const DeltaShape& shape) {
  return DeltaBlockFloats(shape) * DeltaBlocksPerHead(shape) * shape.value_heads;
}

size_t ConvStateFloats(int channels, int taps) {
  return RoundUp(static_cast<size_t>(channels) * (taps - 1), kDeviceAlignment / sizeof(float));
}

size_t KvPageBytes(const KvShape& shape) {
  const int dims = shape.key_dim + (shape.values_in_keys ? 0 : shape.value_dim);
  constexpr size_t kWidestLoad = 16;
  return RoundUp(FileRowBytes(StorageType(shape.type), dims) * shape.page_entries(), kWidestLoad) *
         shape.heads;
}

size_t MatMulWorkspaceBytes(int rows, int heads, int cols, int /*threads*/) {
  return Measure<QuantizedRows>(static_cast<size_t>(rows) * heads, cols);
}

size_t FfnWorkspaceBytes(const FfnShape& shape, int rows, int experts, int top_k, int /*threads*/) {
  return Measure<FfnWorkspace>(shape, rows, experts, top_k);
}

size_t AttentionWorkspaceBytes(const KvShape& shape, int rows, int heads, int context,
                               int threads) {
  return std::max(Measure<AttentionWorkspace>(shape, threads),
                  cuda::SplitWorkspaceBytes(shape, rows, heads, context)) +
         (shape.sparse ? RowSpansBytes(rows) : 0);
}

size_t SelectionWorkspaceBytes(const KvShape& keys, int rows, int context) {
  return RoundUp(sizeof(float) * std::min(rows, kSelectionRows) * ScoreStride(context / keys.ratio),
                 kDeviceAlignment);
}

// The host's devices work in their operands, and a card in shared memory.
size_t DeltaRuleWorkspaceBytes(const DeltaShape& /*shape*/, int /*rows*/, int /*threads*/) {
  return 0;
}

}  // namespace shoal
