#ifndef SHOAL_KERNELS_CPU_SIMD_GRID_FORMATS_H_
#define SHOAL_KERNELS_CPU_SIMD_GRID_FORMATS_H_

#include "kernels/codebooks.h"
#include "kernels/cpu/simd/formats.h"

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

// Codebook entries, with the nibble of weight i low in byte i. The high nibbles are junk.
using FourEntries = Words[4];

// `indexes` has those of entries 0 and 2 in its first vector, and of 1 and 3 in its second.
template <int kEntries>
SHOAL_INLINE void LookUpPairs(const uint16_t (&grid)[kEntries], Words (&indexes)[2],
                              FourEntries& entries) {
  LookUpShorts<kEntries>(grid, indexes);
  SHOAL_UNROLL
  for (int i = 0; i < 4; ++i) {
    const Words entry = Field(indexes[i % 2], i / 2 * 16, 16);
    entries[i] = entry | entry << 12;
  }
}

// Each index is a byte of `bytes`, under the bits that it needs from `high`, `step` bits apart.
template <int kEntries>
SHOAL_INLINE void LookUpFour(const uint16_t (&grid)[kEntries], Words bytes, Words high, int step,
                             FourEntries& entries) {
  const Words highs = PairOf(high, high >> 2 * step);
  Words indexes[2];
  SHOAL_UNROLL
  for (int i = 0; i < 2; ++i) {
    indexes[i] =
        (bytes >> 8 * i & 0x00ff00ff) | (highs << (8 - step * i) & (kEntries - 256) * 0x10001);
  }
  LookUpPairs(grid, indexes, entries);
}

SHOAL_INLINE void LevelsOfEights(const FourEntries& entries, PartCodes& levels) {
  SHOAL_UNROLL
  for (int i = 0; i < 8; ++i) levels[i] = ByteFields(entries[i / 2], i % 2 * 2, 2);
}

template <int kEntries>
SHOAL_INLINE void LookUpEights(const uint16_t (&grid)[kEntries], Words bytes, Words high, int step,
                               PartCodes& levels) {
  FourEntries entries;
  LookUpFour(grid, bytes, high, step, entries);
  LevelsOfEights(entries, levels);
}

// A part of an IQ3 type is two words of indexes, with up to a bit of `high` each.
template <int kEntries>
SHOAL_INLINE void LookUpFours(const uint16_t (&grid)[kEntries], Block b, size_t part, Words high,
                              PartCodes& levels) {
  SHOAL_UNROLL
  for (int half = 0; half < 2; ++half) {
    FourEntries entries;
    LookUpFour(grid, b.Word(2 * part + half), high >> 4 * half, 1, entries);
    SHOAL_UNROLL
    for (int i = 0; i < 4; ++i) levels[4 * half + i] = ByteFields(entries[i], 0, 3);
  }
}

// An IQ1 code is 8 * level, plus 2 unless the weights are shifted down.
SHOAL_INLINE Words Iq1Codes(Words levels, Words shift_down) {
  return levels << 3 | ((shift_down - 1) & 0x02020202);
}

struct Iq1S : GridScale<DType::kIQ1_S, 8> {
  static constexpr CodeForm kCodes = GridCodes(9, 32);
  static SHOAL_INLINE Words High(Block b, size_t part) { return PackedField(b, 8, part, 16); }
  static SHOAL_INLINE Words RunScale(Block b, size_t run) {
    return Field(High(b, run / 2), 11, 4) | 1;
  }
  static SHOAL_INLINE void Unpack(Block b, size_t part, PartCodes& codes) {
    const Words high = High(b, part);
    LookUpEights(kIq1Grid, b.Word(part), high, 3, codes);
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
    LookUpEights(kIq1Grid, b.Word(part), high, 4, codes);
    SHOAL_UNROLL
    for (int i = 0; i < 8; ++i) codes[i] = Iq1Codes(codes[i], Field(high, i / 2 * 4 + 3, 1));
  }
};

struct Iq2Xxs : GridScale<DType::kIQ2_XXS, 8> {
  static constexpr CodeForm kCodes = GridCodes(43, 32);
  static SHOAL_INLINE Words RunScale(Block b, size_t run) { return b.Word(run | 1) >> 27 | 1; }
  static SHOAL_INLINE void Unpack(Block b, size_t part, PartCodes& codes) {
    LookUpEights(kIq2XxsGrid, b.Word(2 * part), Words{}, 0, codes);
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
    FourEntries entries;
    LookUpPairs(kIq2XsGrid, indexes, entries);
    LevelsOfEights(entries, codes);
    ApplySigns(WithParity(signs), LoadLevels(kIq2Levels, kCodes.offset), codes);
  }
};

struct Iq2S : GridScale<DType::kIQ2_S, 8> {
  static constexpr CodeForm kCodes = GridCodes(43, 16);
  static SHOAL_INLINE Words RunScale(Block b, size_t run) {
    return PackedField(b, 18, run, 4) * 2 + 1;
  }
  static SHOAL_INLINE void Unpack(Block b, size_t part, PartCodes& codes) {
    LookUpEights(kIq2SGrid, b.Word(part), PackedField(b, 16, part, 8), 2, codes);
    ApplySigns(b.Word(8 + part), LoadLevels(kIq2Levels, kCodes.offset), codes);
  }
};

struct Iq3Xxs : GridScale<DType::kIQ3_XXS, 4> {
  static constexpr CodeForm kCodes = GridCodes(62, 32);
  static SHOAL_INLINE Words RunScale(Block b, size_t run) { return b.Word(16 + run / 2) >> 27 | 1; }
  static SHOAL_INLINE void Unpack(Block b, size_t part, PartCodes& codes) {
    LookUpFours(kIq3XxsGrid, b, part, Words{}, codes);
    ApplySigns(SpreadSigns(b.Word(16 + part)), LoadLevels(kIq3XxsLevels, kCodes.offset), codes);
  }
};

struct Iq3S : LooseScale<DType::kIQ3_S> {
  static constexpr CodeForm kCodes = GridCodes(15, 32);
  static SHOAL_INLINE Words RunScale(Block b, size_t run) {
    return PackedField(b, 26, run / 2, 4) * 2 + 1;
  }
  static SHOAL_INLINE void Unpack(Block b, size_t part, PartCodes& codes) {
    LookUpFours(kIq3SGrid, b, part, PackedField(b, 16, part, 8), codes);
    ApplySigns(b.Word(18 + part), LoadLevels(kIq3SLevels, kCodes.offset), codes);
  }
};

}  // namespace shoal::cpu::SHOAL_KERNEL_SET

#endif  // SHOAL_KERNELS_CPU_SIMD_GRID_FORMATS_H_
