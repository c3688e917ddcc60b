#ifndef SHOAL_KERNELS_CPU_SIMD_TILES_H_
#define SHOAL_KERNELS_CPU_SIMD_TILES_H_

#include <cstddef>

#include "kernels/cpu/kernel_set.h"
#include "kernels/cpu/simd/vector.h"

// Register tiles: a few vectors of outputs, for each of a few tokens.
namespace shoal::cpu::SHOAL_KERNEL_SET {

inline constexpr int kGroupVectors = kRowGroup / kLanes;
inline constexpr int kPanelVectors = kPanelRows / kLanes;

// Covers [first, end) with calls to function.operator()<size>(first), mostly of kLargest.
// It leaves no small tile at the end, whose few sums could not hide the latency of their products.
template <int kLargest, typename Function>
SHOAL_INLINE void ForEachTile(int first, int end, const Function& function) {
  constexpr int kLeast = kLargest > 4 ? 4 : kLargest - 1;
  for (; first + kLargest == end || first + kLargest + kLeast <= end; first += kLargest)
    function.template operator()<kLargest>(first);
  if constexpr (kLargest > 1) {
    if (first < end) ForEachTile<kLargest - 1>(first, end, function);
  }
}

// Where the group of a panel's vector begins. A missing second group reads as the first.
SHOAL_INLINE const std::byte* GroupOf(const Panel& panel, int vector) {
  return panel.weights + Min(vector / kGroupVectors, panel.groups - 1) * panel.group_bytes;
}

// How far it is from `offset` in a group to what is read `bytes` later, perhaps in the next panel.
SHOAL_INLINE ptrdiff_t DistanceAhead(const Panel& panel, size_t offset, size_t bytes) {
  const bool leaves_panel = offset + bytes >= panel.group_bytes;
  return static_cast<ptrdiff_t>(bytes +
                                (leaves_panel ? (panel.groups - 1) * panel.group_bytes : 0));
}

struct F32 {
  static constexpr int kBytes = 4;
  static SHOAL_INLINE Floats Widen(const void* at) { return Load<Floats>(at); }
};

struct F16 {
  static constexpr int kBytes = 2;
  static SHOAL_INLINE Floats Widen(const void* at) { return LoadHalves(at); }
};

struct Bf16 {
  static constexpr int kBytes = 2;
  static SHOAL_INLINE Floats Widen(const void* at) { return LoadBf16(at); }
};

// sums[t][v] += x[t][i] * weights_at(i, v), for each i in order.
template <int kTokens, int kVectors, typename Weights>
SHOAL_INLINE void AccumulateTile(Floats (&sums)[kTokens][kVectors],
                                 const float* const (&x)[kTokens], size_t first, size_t end,
                                 const Weights& weights_at) {
  for (size_t i = first; i < end; ++i) {
    Floats weights[kVectors];
    SHOAL_UNROLL
    for (int v = 0; v < kVectors; ++v) weights[v] = weights_at(i, v);
    SHOAL_UNROLL
    for (int t = 0; t < kTokens; ++t) {
      SHOAL_UNROLL
      for (int v = 0; v < kVectors; ++v) sums[t][v] = Fma(weights[v], Splat(x[t][i]), sums[t][v]);
    }
  }
}

// Adds a span's sums to a panel's output.
template <int kTokens, int kVectors>
SHOAL_INLINE void AddSpan(const Floats (&sums)[kTokens][kVectors], bool first_span, float* out) {
  SHOAL_UNROLL
  for (int t = 0; t < kTokens; ++t) {
    SHOAL_UNROLL
    for (int v = 0; v < kVectors; ++v) {
      float* at = out + t * kPanelRows + v * kLanes;
      Store((first_span ? Floats{} : Load<Floats>(at)) + sums[t][v], at);
    }
  }
}

}  // namespace shoal::cpu::SHOAL_KERNEL_SET

#endif  // SHOAL_KERNELS_CPU_SIMD_TILES_H_
