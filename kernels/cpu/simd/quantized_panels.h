#ifndef SHOAL_KERNELS_CPU_SIMD_QUANTIZED_PANELS_H_
#define SHOAL_KERNELS_CPU_SIMD_QUANTIZED_PANELS_H_

#include "common/rounding.h"
#include "kernels/cpu/simd/formats.h"
#include "kernels/cpu/simd/tiles.h"
#include "kernels/quant/activations.h"

// Products of any format of quantized weights.
namespace shoal::cpu::SHOAL_KERNEL_SET {

inline constexpr int kSpanParts = kSpanInputs / kPartValues;
// Memory must deliver this much to one core in the time that it takes to answer, with a margin.
inline constexpr int kPrefetchBytes = 12288;
inline constexpr int kStreamTokens = 4;

// What the multiplying loops depend on. Formats that agree on it share their code.
struct DotForm {
  int block_values;
  int steps;  // Of four inputs, before a dot is scaled.
  bool wide;
  bool has_mins;
  bool has_offset;
};

template <typename Format>
constexpr DotForm kDotForm = {
    .block_values = InfoOf(Format::kType).block_values,
    .steps = StepsPerDot(Format::kCodes.largest) < Format::kCodes.scale_run / 4
                 ? StepsPerDot(Format::kCodes.largest)
                 : Format::kCodes.scale_run / 4,
    .wide = Format::kCodes.largest == kWide&& kWideOffset == 0,
    .has_mins = Format::kCodes.has_mins,
    .has_offset = Format::kCodes.offset != 0};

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
  constexpr bool kHasRunScales = kDotForm<Format>.block_values > kPartValues;
  Format::Unpack(block, index, part.codes);
  Words low = Words{} + 1;
  Words high = low;
  if constexpr (kHasRunScales) {
    low = Format::RunScale(block, 2 * index);
    high = Format::kCodes.scale_run == kPartValues ? low : Format::RunScale(block, 2 * index + 1);
  }
  part.factors[0] = DotFactor(low);
  part.factors[1] = DotFactor(high);
  if constexpr (!Format::kCodes.has_mins) {
    constexpr auto kUndo = static_cast<uint16_t>(-Format::kCodes.offset);
    part.sum_factors =
        __builtin_bit_cast(Words, __builtin_bit_cast(Shorts, PairOf(low, high)) * kUndo);
  } else if constexpr (kHasRunScales) {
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
  return kForm.block_values == kPartValues ? DotFactor(Words{} + 1) : part.factors[run];
}

// Adds part `index` of each token's block, times each vector's weights, to `sums`.
template <DotForm kForm, int kTokens, int kVectors>
SHOAL_INLINE void AddPart(const Part (&parts)[kVectors],
                          const ActivationBlock<kForm.block_values>* const (&x)[kTokens],
                          size_t block, size_t index, Words (&sums)[kTokens][kVectors]) {
  SHOAL_UNROLL
  for (int first = 0; first < 8; first += kForm.steps) {
    Words dots[kTokens][kVectors] = {};
    SHOAL_UNROLL
    for (int step = first; step < first + kForm.steps; ++step) {
      SHOAL_UNROLL
      for (int t = 0; t < kTokens; ++t) {
        const Words inputs = SplatWord(x[t][block].codes + index * kPartValues + step * 4);
        SHOAL_UNROLL
        for (int v = 0; v < kVectors; ++v) {
          dots[t][v] = DotBytes<kForm.wide>(dots[t][v], parts[v].codes[step], inputs);
          if (step + 1 < first + kForm.steps) continue;
          sums[t][v] = AddDot(sums[t][v], dots[t][v], FactorOf<kForm>(parts[v], first / 4));
        }
      }
    }
  }
}

template <int kValues>
SHOAL_INLINE Words AddInputSums(Words sum, const Part& part, const ActivationBlock<kValues>& x,
                                size_t index) {
  return DotShorts(sum, part.sum_factors, SplatWord(x.sums + 2 * index));
}

// `corrections` is the sum of a block's AddInputSums.
template <DotForm kForm>
SHOAL_INLINE Floats AddBlock(Floats sum, const Scales& scales, Words dot, Words corrections,
                             float input_scale) {
  Floats term = scales.scale * ToFloats(kForm.has_offset ? dot + corrections : dot);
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

// Adds one block of a vector of rows to `sums`, straight from memory through the registers.
template <typename Format, int kTokens, typename Input>
SHOAL_INLINE void StreamBlock(Block block, const Input* const (&x)[kTokens], size_t at,
                              Floats (&sums)[kTokens][kGroupVectors]) {
  constexpr DotForm kForm = kDotForm<Format>;
  constexpr int kShareBytes = kGroupBlockBytes<Format> / kGroupVectors;
  constexpr int kPartBytes = kShareBytes / (kForm.block_values / kPartValues);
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
    SHOAL_UNROLL
    for (int line = 0; line < kPartBytes; line += kCacheLine)
      Prefetch(share, kPrefetchBytes + index * kPartBytes + line);
    Part part[1];
    UnpackPart<Format>(block, index, part[0]);
    AddPart<kForm>(part, inputs, 0, index, dots);
    SHOAL_UNROLL
    for (int t = 0; t < kTokens; ++t) {
      Pin(dots[t][0]);
      if (!kForm.has_mins && !kForm.has_offset) continue;
      corrections[t] = AddInputSums(corrections[t], part[0], *inputs[t], index);
      Pin(corrections[t]);
    }
  });
  const Scales scales = UnpackScales<Format>(block);
  SHOAL_UNROLL
  for (int t = 0; t < kTokens; ++t) {
    sums[t][vector] =
        AddBlock<kForm>(sums[t][vector], scales, dots[t][0], corrections[t], inputs[t]->scale);
  }
}

// For a few tokens, when memory sets the pace: the weights are read once, in order. Any tokens past
// the panel's repeat its last.
template <typename Format, int kTokens>
void MultiplyByStream(const Panel& panel, int first_token) {
  constexpr int kValues = kDotForm<Format>.block_values;
  const ActivationBlock<kValues>* x[kTokens];
  SHOAL_UNROLL
  for (int t = 0; t < kTokens; ++t) {
    x[t] = reinterpret_cast<const ActivationBlock<kValues>*>(
        panel.inputs[Min(first_token + t, panel.tokens - 1)]);
  }
  const std::byte* weights = panel.weights;
  for (int group = 0; group < panel.groups; ++group) {
    for (int col = 0; col < panel.cols; col += kSpanInputs) {
      Floats sums[kTokens][kGroupVectors] = {};
      const size_t end = Min(col + kSpanInputs, panel.cols) / kValues;
      for (size_t at = col / kValues; at < end; ++at, weights += kGroupBlockBytes<Format>) {
#pragma GCC unroll 1
        for (int v = 0; v < kGroupVectors; ++v)
          StreamBlock<Format>({weights, v * kLanes}, x, at, sums);
      }
      AddSpan(sums, col == 0, panel.out + first_token * kPanelRows + group * kRowGroup);
    }
  }
}

// One span of two vectors of rows, unpacked once for all the tokens.
struct Strip {
  Part parts[kSpanParts][2];
  Scales scales[kSpanParts][2];  // By block.
};

template <typename Format>
void UnpackStrip(const std::byte* weights, int lane, int blocks, int vector, Strip& strip) {
  constexpr int kParts = kDotForm<Format>.block_values / kPartValues;
  for (int i = 0; i < blocks; ++i) {
    const Block block = {weights + i * kGroupBlockBytes<Format>, lane};
    strip.scales[i][vector] = UnpackScales<Format>(block);
    ForEachPart<Format, 2>([&](size_t index) SHOAL_INLINE_LAMBDA {
      Part part;
      UnpackPart<Format>(block, index, part);
      Part& to = strip.parts[i * kParts + index][vector];
      SHOAL_UNROLL
      for (int step = 0; step < 8; ++step) to.codes[step] = part.codes[step];
      to.factors[0] = part.factors[0];
      to.factors[1] = part.factors[1];
      to.sum_factors = part.sum_factors;
    });
  }
}

// add_part(x, block, index, dots) does what AddPart does.
template <DotForm kForm, int kTokens, typename PartAdder>
SHOAL_INLINE void SumStrip(const Strip& strip, const std::byte* const* inputs, int first_block,
                           int blocks, float* out, const PartAdder& add_part) {
  using Input = ActivationBlock<kForm.block_values>;
  constexpr int kParts = kForm.block_values / kPartValues;
  const Input* x[kTokens];
  SHOAL_UNROLL
  for (int t = 0; t < kTokens; ++t) x[t] = reinterpret_cast<const Input*>(inputs[t]) + first_block;
  Floats span[kTokens][2] = {};
  for (size_t block = 0; block < (kParts == 1 ? blocks : 1); ++block) {
    Words dots[kTokens][2] = {};
#pragma GCC unroll 1
    for (size_t index = 0; index < kParts; ++index) add_part(x, block, index, dots);
    SHOAL_UNROLL
    for (int t = 0; t < kTokens; ++t) {
      SHOAL_UNROLL
      for (int v = 0; v < 2; ++v) {
        Words corrections = {};
        SHOAL_UNROLL
        for (int index = 0; index < (kForm.has_mins || kForm.has_offset ? kParts : 0); ++index) {
          corrections =
              AddInputSums(corrections, strip.parts[block + index][v], x[t][block], index);
        }
        span[t][v] = AddBlock<kForm>(span[t][v], strip.scales[block][v], dots[t][v], corrections,
                                     x[t][block].scale);
      }
    }
  }
  AddSpan(span, first_block == 0, out);
}

template <DotForm kForm, int kTokens>
void MultiplyStrip(const Strip& strip, const std::byte* const* inputs, int first_block, int blocks,
                   float* out) {
  SumStrip<kForm, kTokens>(strip, inputs, first_block, blocks, out,
                           [&](const auto& x, size_t block, size_t index, auto& dots)
                               SHOAL_INLINE_LAMBDA {
                                 AddPart<kForm>(strip.parts[block + index], x, block, index, dots);
                               });
}

using StripUnpacker = void (*)(const std::byte* weights, int lane, int blocks, int vector,
                               Strip& strip);

// Calls multiply(strip, first block, blocks, out, fetch), which calls fetch() for each tile of
// kTileTokens.
template <DotForm kForm, int kTileTokens, typename Multiply>
SHOAL_INLINE void ForEachStrip(const Panel& panel, StripUnpacker unpack, int block_bytes,
                               const Multiply& multiply) {
  constexpr int kSpanBlocks = kSpanInputs / kForm.block_values;
  const int span_bytes = kSpanBlocks * block_bytes;
  // Each tile fetches its share of a later strip: all at once, the core would stall.
  const int tiles = CeilDiv<int>(panel.tokens, kTileTokens);
  const int share = (span_bytes / tiles / kCacheLine + 1) * kCacheLine;
  Strip strip;
  for (int block = 0; block * kForm.block_values < panel.cols; block += kSpanBlocks) {
    const int blocks = Min(kSpanBlocks, panel.cols / kForm.block_values - block);
    const size_t offset = static_cast<size_t>(block) * block_bytes;
    const ptrdiff_t ahead = DistanceAhead(panel, offset, 2 * span_bytes);
    for (int vector = 0; vector < panel.groups * kGroupVectors; vector += 2) {
      const std::byte* const groups[2] = {GroupOf(panel, vector) + offset,
                                          GroupOf(panel, vector + 1) + offset};
      for (int v = 0; v < 2; ++v)
        unpack(groups[v], (vector + v) % kGroupVectors * kLanes, blocks, v, strip);
      int fetched = 0;
      multiply(strip, block, blocks, panel.out + vector * kLanes, [&]() SHOAL_INLINE_LAMBDA {
        for (const int end = Min(fetched + share, span_bytes); fetched < end;
             fetched += kCacheLine) {
          Prefetch(groups[0], ahead + fetched);
          if (kGroupVectors == 1) Prefetch(groups[1], ahead + fetched);
        }
      });
    }
  }
}

template <DotForm kForm>
void MultiplyByStrips(const Panel& panel, StripUnpacker unpack, int block_bytes) {
  ForEachStrip<kForm, kByteTileTokens>(
      panel, unpack, block_bytes,
      [&](const Strip& strip, int block, int blocks, float* out, const auto& fetch) {
        ForEachTile<kByteTileTokens>(0, panel.tokens, [&]<int kTokens>(int token) {
          fetch();
          MultiplyStrip<kForm, kTokens>(strip, panel.inputs + token, block, blocks,
                                        out + token * kPanelRows);
        });
      });
}

template <typename Format>
struct OnVectors {
  static void Multiply(const Panel& panel) {
    if (panel.tokens == 1) return MultiplyByStream<Format, 1>(panel, 0);
    if constexpr (!Format::kCodes.from_grid) {
      if (panel.tokens <= kMostStreamedTokens) {
        int token = 0;
        for (; token + 2 < panel.tokens; token += kStreamTokens)
          MultiplyByStream<Format, kStreamTokens>(panel, token);
        if (token + 2 == panel.tokens) MultiplyByStream<Format, 2>(panel, token);
        if (token + 1 == panel.tokens) MultiplyByStream<Format, 1>(panel, token);
        return;
      }
    }
    MultiplyByStrips<kDotForm<Format>>(panel, UnpackStrip<Format>, kGroupBlockBytes<Format>);
  }
};

// Null if none of the formats is that type's.
template <template <typename> typename Way, typename... Formats>
PanelKernel KernelAmong(FormatList<Formats...> /*formats*/, DType type) {
  PanelKernel kernel = nullptr;
  ((kernel = type == Formats::kType ? Way<Formats>::Multiply : kernel), ...);
  return kernel;
}

}  // namespace shoal::cpu::SHOAL_KERNEL_SET

#endif  // SHOAL_KERNELS_CPU_SIMD_QUANTIZED_PANELS_H_
