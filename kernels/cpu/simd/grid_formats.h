#ifndef SHOAL_KERNELS_CPU_SIMD_GRID_FORMATS_H_
#define SHOAL_KERNELS_CPU_SIMD_GRID_FORMATS_H_

#include "kernels/codebooks.h"
#include "kernels/cpu/simd/formats.h"

// The formats whose weights are entries of a codebook. formats.h says what a format provides.
namespace shoal::cpu::SHOAL_KERNEL_SET {

// For the types whose odd integer scales count in steps of 1 / kDivisor.
template <DType kType, int kDivisor>
struct GridScale : LooseScale<kType> {
  static SHOAL_INLINE Floats Scale(Block b) {
    return LooseScale<kType>::Scale(b) * (1.0F / kDivisor);
  }
};

// Each byte holds seven signs; this adds the eighth, which makes their count even.
SHOAL_INLINE Words WithParity(Words signs) {
  Words parity = signs ^ signs << 4;
  parity ^= parity << 2;
  parity ^= parity << 1;
  return signs | (parity & 0x80808080);
}

// A part's 32 signs, from four fields of seven bits.
SHOAL_INLINE Words SpreadSigns(Words fields) {
  return WithParity((fields & 0x7f) | (fields << 1 & 0x7f00) | (fields << 2 & 0x7f0000) |
                    (fields << 3 & 0x7f000000));
}

// Turns each vector of grid levels into codes, given the part's 32 signs.
SHOAL_INLINE void ApplySigns(Words signs, Words levels, PartCodes& codes) {
  SHOAL_UNROLL
  for (int i = 0; i < 8; ++i)
    codes[i] = LookUpBytes(levels, codes[i] | (NibbleToMask(signs, i) & 0x08080808));
}

// The levels of a part whose four entries of eight weights are at index_of(0) to index_of(3).
template <typename IndexOf>
SHOAL_INLINE void GatherEights(const uint32_t* grid, PartCodes& codes, IndexOf index_of) {
  SHOAL_UNROLL
  for (int i = 0; i < 4; ++i) {
    const Words entry = Gather(grid, index_of(i));
    codes[2 * i] = ByteFields(entry, 0, 4);
    codes[2 * i + 1] = ByteFields(entry, 4, 4);
  }
}

// An IQ1 code is 8 * level, plus 2 unless the weights are shifted down.
SHOAL_INLINE Words Iq1Codes(Words levels, Words shift_down) {
  return levels << 3 | ((shift_down - 1) & 0x02020202);
}

struct Iq1S : GridScale<DType::kIQ1_S, 8> {
  static constexpr CodeForm kCodes = {18, 9};
  static SHOAL_INLINE Words High(Block b, int part) { return PackedField(b, 8, part, 16); }
  static SHOAL_INLINE Words RunScale(Block b, int run) {
    return Field(High(b, run / 2), 11, 4) | 1;
  }
  static SHOAL_INLINE void Unpack(Block b, int part, PartCodes& codes) {
    const Words high = High(b, part);
    GatherEights(kIq1Grid, codes, [&](int i) SHOAL_INLINE_LAMBDA {
      return Field(b.Word(part), 8 * i, 8) | Field(high, 3 * i, 3) << 8;
    });
    SHOAL_UNROLL
    for (Words& code : codes) code = Iq1Codes(code, high >> 15);
  }
};

struct Iq1M {
  static constexpr DType kType = DType::kIQ1_M;
  static constexpr CodeForm kCodes = {.largest = 18, .offset = 9, .scale_run = 16};
  static SHOAL_INLINE Floats Scale(Block b) {
    Words half = {};
    SHOAL_UNROLL
    for (int i = 0; i < 4; ++i) half |= PackedField(b, 12, 4 * i + 3, 4) << 4 * i;
    return FromHalves(half) * 0.125F;
  }
  static SHOAL_INLINE Words RunScale(Block b, int run) {
    return Field(b.Word(12 + run / 8), run / 4 % 2 * 16 + run % 4 * 3, 3) * 2 + 1;
  }
  static SHOAL_INLINE void Unpack(Block b, int part, PartCodes& codes) {
    const Words high = PackedField(b, 8, part, 16);
    GatherEights(kIq1Grid, codes, [&](int i) SHOAL_INLINE_LAMBDA {
      return Field(b.Word(part), 8 * i, 8) | Field(high, 4 * i, 3) << 8;
    });
    SHOAL_UNROLL
    for (int i = 0; i < 8; ++i) codes[i] = Iq1Codes(codes[i], Field(high, i / 2 * 4 + 3, 1));
  }
};

struct Iq2Xxs : GridScale<DType::kIQ2_XXS, 8> {
  static constexpr CodeForm kCodes = {86, 43};
  static SHOAL_INLINE Words RunScale(Block b, int run) { return b.Word(run | 1) >> 27 | 1; }
  static SHOAL_INLINE void Unpack(Block b, int part, PartCodes& codes) {
    GatherEights(kIq2XxsGrid, codes,
                 [&](int i) SHOAL_INLINE_LAMBDA { return Field(b.Word(2 * part), 8 * i, 8); });
    ApplySigns(SpreadSigns(b.Word(2 * part + 1)), LoadLevels(kIq2Levels, kCodes.offset), codes);
  }
};

struct Iq2Xs : GridScale<DType::kIQ2_XS, 8> {
  static constexpr CodeForm kCodes = {.largest = 86, .offset = 43, .scale_run = 16};
  static SHOAL_INLINE Words RunScale(Block b, int run) {
    return PackedField(b, 16, run, 4) * 2 + 1;
  }
  static SHOAL_INLINE void Unpack(Block b, int part, PartCodes& codes) {
    Words signs = {};
    GatherEights(kIq2XsGrid, codes, [&](int i) SHOAL_INLINE_LAMBDA {
      const Words field = PackedField(b, 2 * part, i, 16);
      signs |= field >> 9 << 8 * i;
      return field & 511;
    });
    ApplySigns(WithParity(signs), LoadLevels(kIq2Levels, kCodes.offset), codes);
  }
};

struct Iq2S : GridScale<DType::kIQ2_S, 8> {
  static constexpr CodeForm kCodes = {.largest = 86, .offset = 43, .scale_run = 16};
  static SHOAL_INLINE Words RunScale(Block b, int run) {
    return PackedField(b, 18, run, 4) * 2 + 1;
  }
  static SHOAL_INLINE void Unpack(Block b, int part, PartCodes& codes) {
    const Words high = PackedField(b, 16, part, 8);
    GatherEights(kIq2SGrid, codes, [&](int i) SHOAL_INLINE_LAMBDA {
      return Field(b.Word(part), 8 * i, 8) | Field(high, 2 * i, 2) << 8;
    });
    ApplySigns(b.Word(8 + part), LoadLevels(kIq2Levels, kCodes.offset), codes);
  }
};

struct Iq3Xxs : GridScale<DType::kIQ3_XXS, 4> {
  static constexpr CodeForm kCodes = {124, 62};
  static SHOAL_INLINE Words RunScale(Block b, int run) { return b.Word(16 + run / 2) >> 27 | 1; }
  static SHOAL_INLINE void Unpack(Block b, int part, PartCodes& codes) {
    SHOAL_UNROLL
    for (int i = 0; i < 8; ++i) codes[i] = Gather(kIq3XxsGrid, PackedField(b, 2 * part, i, 8));
    ApplySigns(SpreadSigns(b.Word(16 + part)), LoadLevels(kIq3XxsLevels, kCodes.offset), codes);
  }
};

struct Iq3S : LooseScale<DType::kIQ3_S> {
  static constexpr CodeForm kCodes = {30, 15};
  static SHOAL_INLINE Words RunScale(Block b, int run) {
    return PackedField(b, 26, run / 2, 4) * 2 + 1;
  }
  static SHOAL_INLINE void Unpack(Block b, int part, PartCodes& codes) {
    const Words high = PackedField(b, 16, part, 8);
    SHOAL_UNROLL
    for (int i = 0; i < 8; ++i)
      codes[i] = Gather(kIq3SGrid, PackedField(b, 2 * part, i, 8) | Field(high, i, 1) << 8);
    ApplySigns(b.Word(18 + part), LoadLevels(kIq3SLevels, kCodes.offset), codes);
  }
};

}  // namespace shoal::cpu::SHOAL_KERNEL_SET

#endif  // SHOAL_KERNELS_CPU_SIMD_GRID_FORMATS_H_
