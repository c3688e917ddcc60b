#ifndef SHOAL_KERNELS_CPU_SIMD_STREAMS_H_
#define SHOAL_KERNELS_CPU_SIMD_STREAMS_H_

#include "kernels/cpu/simd/parts.h"

// Products with a few tokens, where memory sets the pace.
namespace shoal::cpu::SHOAL_KERNEL_SET {

// Memory must deliver this much to one core in the time that it takes to answer, with a margin.
inline constexpr int kPrefetchBytes = 12288;
// Non-temporal lines are the first to be evicted, so they cannot be fetched as early.
inline constexpr int kNonTemporalPrefetchBytes = 8192;

template <int kBytes, bool kTemporal>
SHOAL_INLINE void PrefetchPart(const std::byte* part) {
  SHOAL_UNROLL
  for (int line = 0; line < kBytes; line += kCacheLine)
    Prefetch<kTemporal>(part, (kTemporal ? kPrefetchBytes : kNonTemporalPrefetchBytes) + line);
}

// Adds one block of a vector of rows to `sums`, straight from memory through the registers.
template <typename Format, int kTokens, typename Input>
SHOAL_INLINE void StreamBlock(Block block, const Input* const (&x)[kTokens], size_t at,
                              bool non_temporal, Floats (&sums)[kTokens][kGroupVectors]) {
  constexpr DotForm kForm = kDotForm<Format>;
  constexpr int kShareBytes = kGroupBlockBytes<Format> / kGroupVectors;
  constexpr int kPartBytes = kShareBytes / (kForm.block_values / kPartValues);
  // Adding the mins last leaves a register more for each token.
  constexpr bool kMinsLast = kForm.has_mins && kForm.block_values > kPartValues;
  const ptrdiff_t vector = block.lane / kLanes;
  const std::byte* share = block.group + vector * kShareBytes;
  const Input* inputs[kTokens];
  SHOAL_UNROLL
  for (int t = 0; t < kTokens; ++t) inputs[t] = x[t] + at;
  Words dots[kTokens][1] = {};
  Words corrections[kTokens] = {};
  ForEachPart<Format, kTokens == 1 ? kStreamedParts : 2>([&](size_t index) SHOAL_INLINE_LAMBDA {
    // Left alone, the compiler starts all of a block's prefetches together, which stalls the core,
    // and loads all of its inputs, which spills them.
    Pin(share);
    SHOAL_UNROLL
    for (const Input*& input : inputs) Pin(input);
    non_temporal ? PrefetchPart<kPartBytes, false>(share + index * kPartBytes)
                 : PrefetchPart<kPartBytes, true>(share + index * kPartBytes);
    Part part[1];
    UnpackPart<Format>(block, index, part[0]);
    AddPart<kForm>(part, inputs, 0, index, dots, [&](int /*vector*/, int step) SHOAL_INLINE_LAMBDA {
      return part[0].codes[step];
    });
    SHOAL_UNROLL
    for (int t = 0; t < kTokens; ++t) {
      Pin(dots[t][0]);
      if (kMinsLast || (!kForm.has_mins && !kForm.has_offset)) continue;
      corrections[t] = AddInputSums(corrections[t], part[0].sum_factors, *inputs[t], index);
      Pin(corrections[t]);
    }
  });
  if constexpr (kMinsLast) {
    SHOAL_UNROLL
    for (int index = 0; index < kSpanParts; ++index) {
      const Words mins = Format::RunMins(block, index);
      SHOAL_UNROLL
      for (int t = 0; t < kTokens; ++t)
        corrections[t] = AddInputSums(corrections[t], mins, *inputs[t], index);
    }
  }
  const Scales scales = UnpackScales<Format>(block);
  SHOAL_UNROLL
  for (int t = 0; t < kTokens; ++t) {
    sums[t][vector] =
        AddBlock<kForm>(sums[t][vector], scales, dots[t][0], corrections[t], inputs[t]->scale);
  }
}

// The weights are read once, in order. Any tokens past the panel's repeat its last.
template <typename Format, int kTokens>
void MultiplyByStream(const Panel& panel) {
  constexpr int kValues = kDotForm<Format>.block_values;
  const ActivationBlock<kValues>* x[kTokens];
  SHOAL_UNROLL
  for (int t = 0; t < kTokens; ++t) {
    x[t] =
        reinterpret_cast<const ActivationBlock<kValues>*>(panel.inputs[Min(t, panel.tokens - 1)]);
  }
  const bool non_temporal = panel.non_temporal;
  const std::byte* weights = panel.weights;
  for (int group = 0; group < panel.groups; ++group) {
    for (int col = 0; col < panel.cols; col += kSpanInputs) {
      Floats sums[kTokens][kGroupVectors] = {};
      const size_t end = Min(col + kSpanInputs, panel.cols) / kValues;
      for (size_t at = col / kValues; at < end; ++at, weights += kGroupBlockBytes<Format>) {
#pragma GCC unroll 1
        for (int v = 0; v < kGroupVectors; ++v)
          StreamBlock<Format>({weights, v * kLanes}, x, at, non_temporal, sums);
      }
      AddSpan(sums, col == 0, panel.out + group * kRowGroup);
    }
  }
}

// Codes that are read in place make strips cheap sooner.
template <typename Format>
constexpr int kMostTokensOfStream = Format::kCodes.in_place ? 4 : kMostStreamedTokens;

template <typename Format, int kTokens = 2>
SHOAL_INLINE void StreamSeveral(const Panel& panel) {
  if constexpr (kTokens < kMostTokensOfStream<Format>) {
    if (panel.tokens > kTokens) return StreamSeveral<Format, kTokens + 2>(panel);
  }
  MultiplyByStream<Format, kTokens>(panel);
}

}  // namespace shoal::cpu::SHOAL_KERNEL_SET

#endif  // SHOAL_KERNELS_CPU_SIMD_STREAMS_H_
