// Products of quantized weights on AMX. Tiles give each run's exact integer dot, and vectors scale
// it as they do without them, so the bits are the same.

#include "kernels/cpu/simd/grid_formats.h"
#include "kernels/cpu/simd/kernels.h"
#include "kernels/cpu/simd/quantized_panels.h"
#include "kernels/cpu/simd/tile_instructions.h"

namespace shoal::cpu::amx {
namespace {

constexpr int kTileTokens = 16;

// Consecutive runs take turns between two sets of sums and inputs, so that neither waits for the
// other's store.
constexpr int kSumTiles = 0;  // Four: by turn, then by vector.
constexpr int kInputTiles = 4;
constexpr int kWeightTiles = 6;  // By vector.

struct alignas(kCacheLine) TileConfig {
  uint8_t palette = 1;
  uint8_t reserved[15] = {};
  uint16_t row_bytes[16] = {};
  uint8_t rows[16] = {};
};

// A row of a weight tile is a vector of codes: four for each of 16 outputs.
template <int kRunValues>
constexpr TileConfig kConfig = [] {
  TileConfig config;
  for (int tile = 0; tile < 8; ++tile) {
    config.rows[tile] = tile < kWeightTiles ? kTileTokens : kRunValues / 4;
    config.row_bytes[tile] =
        tile < kInputTiles || tile >= kWeightTiles ? sizeof(Words) : kRunValues;
  }
  return config;
}();

using RunDots = Words[2][kTileTokens];  // By vector.

template <int kTurn>
SHOAL_INLINE void MultiplyRun(const int8_t* inputs, const Part (&parts)[2], int step,
                              RunDots& dots) {
  constexpr int kSums = kSumTiles + 2 * kTurn;
  Tileloadd<kInputTiles + kTurn>(inputs, kSpanInputs);
  Tileloadd<kWeightTiles>(parts[0].codes + step, sizeof(Words));
  Tileloadd<kWeightTiles + 1>(parts[1].codes + step, sizeof(Words));
  Tilezero<kSums>();
  Tilezero<kSums + 1>();
  Tdpbsud<kSums, kInputTiles + kTurn, kWeightTiles>();
  Tdpbsud<kSums + 1, kInputTiles + kTurn, kWeightTiles + 1>();
  Tilestored<kSums>(dots[0], sizeof(Words));
  Tilestored<kSums + 1>(dots[1], sizeof(Words));
}

template <DotForm kForm>
void MultiplyTile(const Strip& strip, const std::byte* const* inputs, int tokens, int first_block,
                  int blocks, float* out) {
  using Input = ActivationBlock<kForm.block_values>;
  constexpr int kRunValues = 4 * kForm.steps;
  constexpr int kPartRuns = kPartValues / kRunValues;
  // A tile's rows must be evenly spaced. Any past the last token repeat it.
  alignas(kCacheLine) int8_t codes[kTileTokens][kSpanInputs];
  for (int t = 0; t < kTileTokens; ++t) {
    const Input* x = reinterpret_cast<const Input*>(inputs[Min(t, tokens - 1)]) + first_block;
    for (int i = 0; i < blocks; ++i)
      __builtin_memcpy(codes[t] + i * kForm.block_values, x[i].codes, kForm.block_values);
  }
  RunDots dots[kSpanParts * kPartRuns];
  for (int run = 0; run < blocks * kForm.block_values / kRunValues; ++run) {
    const int8_t* own = codes[0] + run * kRunValues;
    const int step = run % kPartRuns * kForm.steps;
    run % 2 == 0 ? MultiplyRun<0>(own, strip.parts[run / kPartRuns], step, dots[run])
                 : MultiplyRun<1>(own, strip.parts[run / kPartRuns], step, dots[run]);
  }
  ForEachTile<4>(0, tokens, [&]<int kTokens>(int token) {
    const auto add_part = [&](const auto& /*x*/, size_t block, size_t index,
                              Words(&sums)[kTokens][2]) SHOAL_INLINE_LAMBDA {
      const size_t part = block + index;
      SHOAL_UNROLL
      for (int i = 0; i < kPartRuns * kTokens * 2; ++i) {
        const int run = i / (2 * kTokens);
        const int t = i / 2 % kTokens;
        const int v = i % 2;
        sums[t][v] = AddDot(sums[t][v], dots[part * kPartRuns + run][v][token + t],
                            FactorOf<kForm>(strip.parts[part][v], run));
      }
    };
    SumStrip<kForm, kTokens>(strip, inputs + token, first_block, blocks, out + token * kPanelRows,
                             add_part);
  });
}

template <DotForm kForm>
void MultiplyByTiles(const Panel& panel, StripUnpacker unpack, int block_bytes) {
  Ldtilecfg(&kConfig<4 * kForm.steps>);
  ForEachStrip<kForm>(
      panel, unpack, block_bytes, CeilDiv<int>(panel.tokens, kTileTokens),
      [&](const Strip& strip, int block, int blocks, float* out, StripFetcher& fetcher) {
        for (int token = 0; token < panel.tokens; token += kTileTokens) {
          fetcher.Next();
          MultiplyTile<kForm>(strip, panel.inputs + token, Min(kTileTokens, panel.tokens - token),
                              block, blocks, out + token * kPanelRows);
        }
      });
  Tilerelease();  // Or the system saves 8 KiB at each switch, and the core cannot sleep deeply.
}

template <typename Format>
struct OnTiles {
  static void Multiply(const Panel& panel) {
    using Strips = typename ForManyTokens<Format>::Type;
    MultiplyByTiles<kDotForm<Strips>>(panel, UnpackStrip<Strips>, kGroupBlockBytes<Format>);
  }
};

}  // namespace

PanelKernel TilePanel(DType type) {
  const PanelKernel kernel = KernelAmong<OnTiles>(BlockFormats(), type);
  return kernel != nullptr ? kernel : KernelAmong<OnTiles>(GridFormats(), type);
}

}  // namespace shoal::cpu::amx
