#include "kernels/cpu/simd/kernels.h"
#include "kernels/cpu/simd/tiles.h"

namespace shoal::cpu::SHOAL_KERNEL_SET {
namespace {

template <typename Type, int kTokens, int kVectors>
void MultiplySpan(const Panel& panel, int first_col, int first_token, int first_vector,
                  ptrdiff_t ahead) {
  constexpr size_t kStride = kRowGroup * Type::kBytes;
  const float* x[kTokens];
  SHOAL_UNROLL
  for (int t = 0; t < kTokens; ++t)
    x[t] = reinterpret_cast<const float*>(panel.inputs[first_token + t]) + first_col;
  const std::byte* columns[kVectors];
  SHOAL_UNROLL
  for (int v = 0; v < kVectors; ++v) {
    const int lane = (first_vector % kGroupVectors + v % kGroupVectors) * kLanes;
    columns[v] = GroupOf(panel, first_vector + v / kGroupVectors * kGroupVectors) +
                 first_col * kStride + lane * Type::kBytes;
  }
  Floats sums[kTokens][kVectors] = {};
  AccumulateTile(sums, x, 0, Min(kSpanInputs, panel.cols - first_col),
                 [&](size_t i, int v) SHOAL_INLINE_LAMBDA {
                   if (v % kGroupVectors == 0) Prefetch(columns[v] + i * kStride, ahead);
                   return Type::Widen(columns[v] + i * kStride);
                 });
  AddSpan(sums, first_col == 0, panel.out + first_token * kPanelRows + first_vector * kLanes);
}

template <typename Type>
void MultiplyPanel(const Panel& panel) {
  constexpr size_t kStride = kRowGroup * Type::kBytes;
  for (int col = 0; col < panel.cols; col += kSpanInputs) {
    const ptrdiff_t ahead = DistanceAhead(panel, col * kStride, kSpanInputs * kStride);
    if (panel.tokens == 1) {
      // A sum is one long chain, so a lone token needs every vector to keep the core busy.
      MultiplySpan<Type, 1, kPanelVectors>(panel, col, 0, 0, ahead);
      continue;
    }
    for (int vector = 0; vector < panel.groups * kGroupVectors; vector += 2) {
      ForEachTile<kFloatTileTokens>(0, panel.tokens, [&]<int kTokens>(int token) {
        MultiplySpan<Type, kTokens, 2>(panel, col, token, vector, token == 0 ? ahead : 0);
      });
    }
  }
}

}  // namespace

PanelKernel FloatPanel(DType type) {
  if (type == DType::kF32) return MultiplyPanel<F32>;
  return type == DType::kF16 ? MultiplyPanel<F16> : MultiplyPanel<Bf16>;
}

}  // namespace shoal::cpu::SHOAL_KERNEL_SET
