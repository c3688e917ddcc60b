#ifndef SHOAL_KERNELS_CPU_SIMD_GRID_FORMATS_H_
#define SHOAL_KERNELS_CPU_SIMD_GRID_FORMATS_H_

#include "kernels/cpu/simd/formats.h"

// A set looks entries up in one of two ways. Either takes four indexes, each a byte of `bytes`
// under the bits that it needs from `high`, and gives the entries' levels, a byte each:
//   LookUpEights<grid>(bytes, high, step, levels, to)   `high` has a field every `step` bits, and
//                                                       the levels are moved up to bit `to`
//   LookUpFours<grid>(bytes, high, levels)              `high` has a bit for each
//   LookUpEights<grid>(indexes, levels)                 the indexes of entries 0 and 2 are the
//                                                       shorts of one vector, 1 and 3 of another
#include SHOAL_GRID_LOOK_UP

// The formats whose weights are entries of a codebook. formats.h says what a format provides.
namespace shoal::cpu::SHOAL_KERNEL_SET {

constexpr CodeForm GridCodes(int largest_level, int scale_run) {
  return {.largest = 2 * largest_level,
          .offset = largest_level,
          .scale_run = scale_run,
          .from_grid = true};
}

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

// A part of an IQ3 type is two words of indexes, with up to a bit of `high` each.
template <const auto& kGrid>
SHOAL_INLINE void LookUpEightFours(Block b, size_t part, Words high, PartCodes& levels) {
  LookUpFours<kGrid>(b.Word(2 * part), high, levels);
  LookUpFours<kGrid>(b.Word(2 * part + 1), high >> 4, levels + 4);
}

// An IQ1 code is 8 * level, plus 2 unless the weights are shifted down.
inline constexpr int kIq1LevelBit = 3;
SHOAL_INLINE Words Iq1Codes(Words moved_levels, Words shift_down) {
  return moved_levels | ((shift_down - 1) & 0x02020202);
}

struct Iq1S : GridScale<DType::kIQ1_S, 8> {
  static constexpr CodeForm kCodes = GridCodes(9, 32);
  static SHOAL_INLINE Words High(Block b, size_t part) { return PackedField(b, 8, part, 16); }
  static SHOAL_INLINE Words RunScale(Block b, size_t run) {
    return Field(High(b, run / 2), 11, 4) | 1;
  }
  static SHOAL_INLINE void Unpack(Block b, size_t part, PartCodes& codes) {
    const Words high = High(b, part);
    LookUpEights<kIq1Grid>(b.Word(part), high, 3, codes, kIq1LevelBit);
    SHOAL_UNROLL
    for (Words& code : codes) code = Iq1Codes(code, high >> 15);
  }
};

struct Iq1M {
  static constexpr DType kType = DType::kIQ1_M;
  static constexpr CodeForm kCodes = GridCodes(9, 16);
  static SHOAL_INLINE Floats Scale(Block b) {
    Words half = {};
    SHOAL_UNROLL
    for (int i = 0; i < 4; ++i) half |= PackedField(b, 12, 4 * i + 3, 4) << 4 * i;
    return FromHalves(half) * 0.125F;
  }
  static SHOAL_INLINE Words RunScale(Block b, size_t run) {
    return Field(b.Word(12 + run / 8), run / 4 % 2 * 16 + run % 4 * 3, 3) * 2 + 1;
  }
  static SHOAL_INLINE void Unpack(Block b, size_t part, PartCodes& codes) {
    const Words high = PackedField(b, 8, part, 16);
    LookUpEights<kIq1Grid>(b.Word(part), high, 4, codes, kIq1LevelBit);
    SHOAL_UNROLL
    for (int i = 0; i < 8; ++i) codes[i] = Iq1Codes(codes[i], Field(high, i / 2 * 4 + 3, 1));
  }
};

struct Iq2Xxs : GridScale<DType::kIQ2_XXS, 8> {
  static constexpr CodeForm kCodes = GridCodes(43, 32);
  static SHOAL_INLINE Words RunScale(Block b, size_t run) { return b.Word(run | 1) >> 27 | 1; }
  static SHOAL_INLINE void Unpack(Block b, size_t part, PartCodes& codes) {
    LookUpEights<kIq2XxsGrid>(b.Word(2 * part), Words{}, 0, codes);
    ApplySigns(SpreadSigns(b.Word(2 * part + 1)), LoadLevels(kIq2Levels, kCodes.offset), codes);
  }
};

struct Iq2Xs : GridScale<DType::kIQ2_XS, 8> {
  static constexpr CodeForm kCodes = GridCodes(43, 16);
  static SHOAL_INLINE Words RunScale(Block b, size_t run) {
    return PackedField(b, 16, run, 4) * 2 + 1;
  }
  static SHOAL_INLINE void Unpack(Block b, size_t part, PartCodes& codes) {
    const Words first = b.Word(2 * part);
    const Words second = b.Word(2 * part + 1);
    const Words even = PairOf(first, second);
    const Words odd = first >> 16 | (second & 0xffff0000);
    const Words signs = (even >> 9 & 0x007f007f) | (odd >> 1 & 0x7f007f00);
    Words indexes[2] = {even & 0x01ff01ff, odd & 0x01ff01ff};
    LookUpEights<kIq2XsGrid>(indexes, codes);
    ApplySigns(WithParity(signs), LoadLevels(kIq2Levels, kCodes.offset), codes);
  }
};

struct Iq2S : GridScale<DType::kIQ2_S, 8> {
  static constexpr CodeForm kCodes = GridCodes(43, 16);
  static SHOAL_INLINE Words RunScale(Block b, size_t run) {
    return PackedField(b, 18, run, 4) * 2 + 1;
  }
  static SHOAL_INLINE void Unpack(Block b, size_t part, PartCodes& codes) {
    LookUpEights<kIq2SGrid>(b.Word(part), PackedField(b, 16, part, 8), 2, codes);
    ApplySigns(b.Word(8 + part), LoadLevels(kIq2Levels, kCodes.offset), codes);
  }
};

struct Iq3Xxs : GridScale<DType::kIQ3_XXS, 4> {
  static constexpr CodeForm kCodes = GridCodes(62, 32);
  static SHOAL_INLINE Words RunScale(Block b, size_t run) { return b.Word(16 + run / 2) >> 27 | 1; }
  static SHOAL_INLINE void Unpack(Block b, size_t part, PartCodes& codes) {
    LookUpEightFours<kIq3XxsGrid>(b, part, Words{}, codes);
    ApplySigns(SpreadSigns(b.Word(16 + part)), LoadLevels(kIq3XxsLevels, kCodes.offset), codes);
  }
};

struct Iq3S : LooseScale<DType::kIQ3_S> {
  static constexpr CodeForm kCodes = GridCodes(15, 32);
  static SHOAL_INLINE Words RunScale(Block b, size_t run) {
    return PackedField(b, 26, run / 2, 4) * 2 + 1;
  }
  static SHOAL_INLINE void Unpack(Block b, size_t part, PartCodes& codes) {
    LookUpEightFours<kIq3SGrid>(b, part, PackedField(b, 16, part, 8), codes);
    ApplySigns(b.Word(18 + part), LoadLevels(kIq3SLevels, kCodes.offset), codes);
  }
};

using GridFormats = FormatList<Iq1S, Iq1M, Iq2Xxs, Iq2Xs, Iq2S, Iq3Xxs, Iq3S>;

}  // namespace shoal::cpu::SHOAL_KERNEL_SET

#endif  // SHOAL_KERNELS_CPU_SIMD_GRID_FORMATS_H_
