#ifndef SHOAL_KERNELS_CPU_SIMD_PARTS_H_
#define SHOAL_KERNELS_CPU_SIMD_PARTS_H_

#include "kernels/cpu/simd/formats.h"
#include "kernels/cpu/simd/tiles.h"
#include "kernels/quant/activations.h"

// The integer arithmetic that all products of quantized weights share.
namespace shoal::cpu::SHOAL_KERNEL_SET {

inline constexpr int kSpanParts = kSpanInputs / kPartValues;

// What the multiplying loops depend on. Formats that agree on it share their code.
struct DotForm {
  int block_values;
  int steps;  // Of four inputs, before a dot is scaled.
  bool wide;
  bool has_mins;
  bool has_offset;
  bool has_run_scales;
  bool sums_by_part;    // A part's two runs have one factor for the sums of their inputs.
  bool biased = false;  // The scales are biases: see MakeBiases.
};

template <typename Format>
constexpr DotForm kDotForm = [] {
  constexpr CodeForm kCodes = Format::kCodes;
  const int values = InfoOf(Format::kType).block_values;
  const int steps = StepsPerDot(kCodes.largest);
  return DotForm{
      .block_values = values,
      .steps = kCodes.prescaled || steps < kCodes.scale_run / 4 ? steps : kCodes.scale_run / 4,
      .wide = kCodes.largest == kWide && kWideOffset == 0,
      .has_mins = kCodes.has_mins,
      .has_offset = kCodes.offset != 0,
      .has_run_scales = values > kPartValues && !kCodes.prescaled,
      .sums_by_part = kCodes.scale_run == kPartValues};
}();

template <typename Format>
constexpr int kGroupBlockBytes = InfoOf(Format::kType).block_bytes* kRowGroup;

// 32 unpacked weights of a vector of rows.
struct Part {
  PartCodes codes;
  Words factors[2];  // By run.
  // Two int16, to multiply by the sums of the runs' inputs: the mins, or what undoes the offset.
  Words sum_factors;
};

struct Scales {
  Floats scale;
  Floats min_scale;
};

template <typename Format>
SHOAL_INLINE void UnpackPart(Block block, size_t index, Part& part) {
  using Shorts = uint16_t __attribute__((vector_size(sizeof(Words))));
  Format::Unpack(block, index, part.codes);
  Words low = Words{} + 1;
  Words high = low;
  if constexpr (kDotForm<Format>.has_run_scales) {
    low = Format::RunScale(block, 2 * index);
    high = Format::kCodes.scale_run == kPartValues ? low : Format::RunScale(block, 2 * index + 1);
  }
  part.factors[0] = DotFactor(low);
  part.factors[1] = DotFactor(high);
  if constexpr (!Format::kCodes.has_mins) {
    constexpr auto kUndo = static_cast<uint16_t>(-Format::kCodes.offset);
    part.sum_factors =
        __builtin_bit_cast(Words, __builtin_bit_cast(Shorts, PairOf(low, high)) * kUndo);
  } else if constexpr (kDotForm<Format>.block_values > kPartValues) {
    part.sum_factors = Format::RunMins(block, index);
  } else {
    part.sum_factors = PairOf(low, high);
  }
}

template <typename Format>
SHOAL_INLINE Scales UnpackScales(Block block) {
  if constexpr (Format::kCodes.has_mins) {
    return {Format::Scale(block), Format::MinScale(block)};
  } else {
    return {Format::Scale(block), Floats{}};
  }
}

template <DotForm kForm>
SHOAL_INLINE Words FactorOf(const Part& part, int run) {
  return kForm.has_run_scales ? part.factors[run] : DotFactor(Words{} + 1);
}

// Adds part `index` of each token's block, times each vector's weights, to `sums`. The codes are
// codes_at(vector, step).
template <DotForm kForm, int kTokens, int kVectors, typename CodesAt>
SHOAL_INLINE void AddPart(const Part (&parts)[kVectors],
                          const ActivationBlock<kForm.block_values>* const (&x)[kTokens],
                          size_t block, size_t index, Words (&sums)[kTokens][kVectors],
                          const CodesAt& codes_at) {
  constexpr bool kUnscaled = kDotsAreSums && !kForm.has_run_scales;
  SHOAL_UNROLL
  for (int first = 0; first < 8; first += kForm.steps) {
    Words own[kTokens][kVectors] = {};
    auto& dots = kUnscaled ? sums : own;
    SHOAL_UNROLL
    for (int step = first; step < first + kForm.steps; ++step) {
      Words codes[kVectors];
      SHOAL_UNROLL
      for (int v = 0; v < kVectors; ++v) codes[v] = codes_at(v, step);
      SHOAL_UNROLL
      for (int t = 0; t < kTokens; ++t) {
        const int8_t* at = x[t][block].codes + index * kPartValues + step * 4;
        const Words inputs = SplatWord(at);
        SHOAL_UNROLL
        for (int v = 0; v < kVectors; ++v) {
          dots[t][v] = kVectors == 1 ? DotBytesAt<kForm.wide>(dots[t][v], codes[v], at)
                                     : DotBytes<kForm.wide>(dots[t][v], codes[v], inputs);
          if (kUnscaled || step + 1 < first + kForm.steps) continue;
          sums[t][v] = AddDot(sums[t][v], dots[t][v], FactorOf<kForm>(parts[v], first / 4));
        }
      }
    }
  }
}

template <int kValues>
SHOAL_INLINE Words AddInputSums(Words sum, Words factors, const ActivationBlock<kValues>& x,
                                size_t index) {
  return DotShorts(sum, factors, SplatWord(x.sums + 2 * index));
}

// `corrections` is the sum of a block's AddInputSums.
template <DotForm kForm>
SHOAL_INLINE Floats AddBlock(Floats sum, const Scales& scales, Words dot, Words corrections,
                             float input_scale) {
  Floats term = kForm.biased ? FloatsOf(dot) - scales.scale
                             : scales.scale * ToFloats(kForm.has_offset ? dot + corrections : dot);
  if constexpr (kForm.has_mins) term = Fma(scales.min_scale, ToFloats(corrections), term);
  return Fma(term, Splat(input_scale), sum);
}

// Calls function(index) for each part of a block, in a loop of kUnrolled calls.
template <typename Format, int kUnrolled, typename Function>
SHOAL_INLINE void ForEachPart(Function function) {
  constexpr int kParts = kDotForm<Format>.block_values / kPartValues;
  constexpr int kStep = kParts == 1 || Format::kCodes.from_grid ? 1 : kUnrolled;
#pragma GCC unroll 1
  for (size_t round = 0; round < kParts / kStep; ++round) {
    SHOAL_UNROLL
    for (int i = 0; i < kStep; ++i) function(round * kStep + i);
  }
}

}  // namespace shoal::cpu::SHOAL_KERNEL_SET

#endif  // SHOAL_KERNELS_CPU_SIMD_PARTS_H_
