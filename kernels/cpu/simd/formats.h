#ifndef SHOAL_KERNELS_CPU_SIMD_FORMATS_H_
#define SHOAL_KERNELS_CPU_SIMD_FORMATS_H_

#include <cstddef>
#include <cstdint>
#include <type_traits>

#include "kernels/api/dtype.h"
#include "kernels/api/shapes.h"
#include "kernels/cpu/simd/vector.h"
#include "kernels/quant/codebooks.h"

// UnpackBlock, for a vector of rows at once. A block is read in parts of 32 weights, and a part is
// eight vectors of four codes a lane. Each format has:
//   kType, kCodes                its type, and how to read its codes
//   Scale(b), MinScale(b)        the float scales; the second only with kCodes.has_mins
//   RunScale(b, run)             for blocks of 256: the integer scale of 16 weights
//   RunMins(b, part)             for blocks of 256 with mins: those of both runs, as two int16
//   Unpack(b, part, codes)
//   Code(b, part, step)          with kCodes.in_place: one of those vectors
namespace shoal::cpu::SHOAL_KERNEL_SET {

inline constexpr int kPartValues = 32;
using PartCodes = Words[kPartValues / 4];

struct CodeForm {
  int largest;     // Or kWide.
  int offset = 0;  // What has been added to make the codes unsigned.
  bool has_mins = false;
  int scale_run = 32;         // How many weights share an integer scale.
  bool from_grid = false;     // Unpacking is then too long to unroll.
  bool prescaled = false;     // The integer scales are in the codes.
  bool power_scales = false;  // The float scales are positive powers of two.
  bool in_place = false;      // One instruction loads and unpacks a vector of codes.
};
inline constexpr int kWide = 255;

// One block of kLanes rows of a group, laid out as packing.h says.
struct Block {
  SHOAL_INLINE Words Word(size_t index) const {
    return Load<Words>(group + lane * 4 + index * kRowGroup * 4);
  }
  // The `bytes` bytes of each row that follow `words` words.
  SHOAL_INLINE const std::byte* Loose(int words, int bytes) const {
    return group + words * kRowGroup * 4 + lane * bytes;
  }

  const std::byte* group;
  ptrdiff_t lane;
};

SHOAL_INLINE Words Field(Words x, int shift, int bits) { return x >> shift & ((1U << bits) - 1); }

// Field `index` of fields that lie one after another from word `first`.
SHOAL_INLINE Words PackedField(Block b, size_t first, size_t index, int bits) {
  return Field(b.Word(first + index * bits / 32), index * bits % 32, bits);
}

SHOAL_INLINE Words SignedByte(Block b, size_t first, size_t index) {
  return __builtin_bit_cast(Words, Signed(b.Word(first + index / 4) << (24 - index % 4 * 8)) >> 24);
}

// In each byte, `bits` bits moved from bit `from` to bit `to`, and nothing else.
SHOAL_INLINE Words ByteFields(Words x, int from, int bits, int to = 0) {
  return (from >= to ? x >> (from - to) : x << (to - from)) &
         (((1U << bits) - 1) << to) * 0x01010101;
}

SHOAL_INLINE Words PairOf(Words low, Words high) { return (low & 0xffff) | high << 16; }

// The sixteen bytes from word `first` hold weights 0 to 15 in their low nibbles, then 16 to 31.
template <typename Convert>
SHOAL_INLINE void UnpackNibbles(Block b, size_t first, PartCodes& codes, Convert convert) {
  SHOAL_UNROLL
  for (int i = 0; i < 8; ++i)
    codes[i] = convert(ByteFields(b.Word(first + i % 4), i / 4 * 4, 4), i);
}

SHOAL_INLINE void UnpackNibbles(Block b, size_t first, PartCodes& codes, Words table) {
  UnpackNibbles(b, first, codes,
                [&](Words x, int) SHOAL_INLINE_LAMBDA { return LookUpBytes(table, x); });
}

// A table whose levels have had `offset` added.
SHOAL_INLINE Words LoadLevels(const int8_t* levels, int offset) {
  using Bytes = uint8_t __attribute__((vector_size(sizeof(Words))));
  return __builtin_bit_cast(
      Words, __builtin_bit_cast(Bytes, LoadTable(levels)) + static_cast<uint8_t>(offset));
}

// For the types whose scale is the two bytes that fill no word.
template <DType kOwnType>
struct LooseScale {
  static constexpr DType kType = kOwnType;
  static constexpr int kWords = InfoOf(kType).block_bytes / 4;
  static SHOAL_INLINE Floats Scale(Block b) { return LoadHalves(b.Loose(kWords, 2)); }
};

// For the types whose two scales share a word. The K types subtract their minimums.
template <DType kOwnType, int kWord, bool kSubtracts>
struct WordScales {
  static constexpr DType kType = kOwnType;
  static SHOAL_INLINE Floats Scale(Block b) { return FromHalves(b.Word(kWord)); }
  static SHOAL_INLINE Floats MinScale(Block b) {
    return FromHalves(b.Word(kWord) >> 16) * (kSubtracts ? -1.0F : 1.0F);
  }
};

struct Q8_0 : LooseScale<DType::kQ8_0> {
  static constexpr CodeForm kCodes = {.largest = kWide, .offset = kWideOffset, .in_place = true};
  static SHOAL_INLINE Words Code(Block b, size_t /*part*/, int step) {
    return WideCodes(b.Word(step));
  }
  static SHOAL_INLINE void Unpack(Block b, size_t part, PartCodes& codes) {
    SHOAL_UNROLL
    for (int i = 0; i < 8; ++i) codes[i] = Code(b, part, i);
  }
};

template <int kFirstWord>
struct FourBits {
  static SHOAL_INLINE void Unpack(Block b, size_t /*part*/, PartCodes& codes) {
    UnpackNibbles(b, kFirstWord, codes, [](Words x, int) SHOAL_INLINE_LAMBDA { return x; });
  }
};

template <int kFirstWord>
struct FiveBits {
  static SHOAL_INLINE void Unpack(Block b, size_t /*part*/, PartCodes& codes) {
    UnpackNibbles(b, kFirstWord + 1, codes, [&](Words x, int i) SHOAL_INLINE_LAMBDA {
      return x | (NibbleToMask(b.Word(kFirstWord), i) & 0x10101010);
    });
  }
};

struct Q4_0 : LooseScale<DType::kQ4_0>, FourBits<0> {
  static constexpr CodeForm kCodes = {15, 8};
};

struct Q4_1 : WordScales<DType::kQ4_1, 0, false>, FourBits<1> {
  static constexpr CodeForm kCodes = {.largest = 15, .has_mins = true};
};

struct Q5_0 : LooseScale<DType::kQ5_0>, FiveBits<0> {
  static constexpr CodeForm kCodes = {31, 16};
};

struct Q5_1 : WordScales<DType::kQ5_1, 0, false>, FiveBits<1> {
  static constexpr CodeForm kCodes = {.largest = 31, .has_mins = true};
};

struct Q2B : LooseScale<DType::kQ2_B> {
  static constexpr CodeForm kCodes = {3, 1};
  static SHOAL_INLINE void Unpack(Block b, size_t /*part*/, PartCodes& codes) {
    SHOAL_UNROLL
    for (int i = 0; i < 8; ++i) codes[i] = ByteFields(b.Word(i % 2), i / 2 * 2, 2);
  }
};

struct Iq4Nl : LooseScale<DType::kIQ4_NL> {
  static constexpr CodeForm kCodes = {kWide, kWideOffset};
  static SHOAL_INLINE void Unpack(Block b, size_t /*part*/, PartCodes& codes) {
    UnpackNibbles(b, 0, codes, WideCodes(LoadTable(kIq4Levels)));
  }
};

struct Mxfp4 {
  static constexpr DType kType = DType::kMXFP4;
  static constexpr CodeForm kCodes = {.largest = 24, .offset = 12, .power_scales = true};
  static SHOAL_INLINE Floats Scale(Block b) {
    const Words exponent = LoadBytes(b.Loose(4, 1));
    return FloatsOf(exponent < 2 ? (exponent + 1) << 21 : (exponent - 1) << 23);
  }
  static SHOAL_INLINE void Unpack(Block b, size_t /*part*/, PartCodes& codes) {
    UnpackNibbles(b, 0, codes, LoadLevels(kMxfp4Levels, kCodes.offset));
  }
};

struct Q2K : WordScales<DType::kQ2_K, 20, true> {
  static constexpr CodeForm kCodes = {.largest = 3, .has_mins = true, .scale_run = 16};
  static SHOAL_INLINE Words RunScale(Block b, size_t run) { return PackedField(b, 0, 2 * run, 4); }
  static SHOAL_INLINE Words RunMins(Block b, size_t part) {
    return PackedField(b, 0, 4 * part + 1, 4) | PackedField(b, 0, 4 * part + 3, 4) << 16;
  }
  static SHOAL_INLINE void Unpack(Block b, size_t part, PartCodes& codes) {
    SHOAL_UNROLL
    for (int i = 0; i < 8; ++i)
      codes[i] = ByteFields(b.Word(4 + part / 4 * 8 + i), part % 4 * 2, 2);
  }
};

struct Q3K : LooseScale<DType::kQ3_K> {
  static constexpr CodeForm kCodes = {.largest = 7, .offset = 4, .scale_run = 16};
  static SHOAL_INLINE Words RunScale(Block b, size_t run) {
    const Words four = ByteFields(b.Word(24 + run / 4 % 2), run / 8 * 4, 4) |
                       ByteFields(b.Word(26), run / 4 * 2, 2, 4);
    return Field(four, run % 4 * 8, 8) - 32;
  }
  static SHOAL_INLINE void Unpack(Block b, size_t part, PartCodes& codes) {
    SHOAL_UNROLL
    for (int i = 0; i < 8; ++i) {
      codes[i] = ByteFields(b.Word(8 + part / 4 * 8 + i), part % 4 * 2, 2) |
                 ByteFields(b.Word(i), part, 1, 2);
    }
  }
};

// Byte `index` of each word, in both of its shorts.
SHOAL_INLINE Words ByteInShorts(Words x, size_t index) {
  const Words firsts = __builtin_bit_cast(Words, LaneNumbers() % 4 * 4);
  return LookUpBytes(x, (firsts + static_cast<uint32_t>(0x8000 + index)) * 0x10001);
}

template <DType kType>
struct SixBitScales : WordScales<kType, 0, true> {
  static SHOAL_INLINE Words FourOf(Block b, size_t part, int is_min) {
    const Words own = b.Word(1 + is_min);
    return part < 4 ? ByteFields(own, 0, 6)
                    : ByteFields(b.Word(3), 4 * is_min, 4) | ByteFields(own, 6, 2, 4);
  }
  static SHOAL_INLINE Words RunScale(Block b, size_t run) {
    return Field(FourOf(b, run / 2, 0), run / 2 % 4 * 8, 8);
  }
  static SHOAL_INLINE Words RunMins(Block b, size_t part) {
    return ByteInShorts(FourOf(b, part, 1), part % 4);
  }
};

// Where codes may fill a byte, high nibbles stay in place. The low ones' scales are raised to
// match, and the float scale undoes both, exactly.
struct Q4K : SixBitScales<DType::kQ4_K> {
  static constexpr int kShift = kWideOffset != 0 ? 4 : 0;
  static constexpr CodeForm kCodes = {
      .largest = 15 << kShift, .has_mins = true, .in_place = kShift != 0};
  static SHOAL_INLINE Floats Scale(Block b) { return SixBitScales::Scale(b) / (1 << kShift); }
  static SHOAL_INLINE Words RunScale(Block b, size_t run) {
    return SixBitScales::RunScale(b, run) << (run / 2 % 2 == 0 ? kShift : 0);
  }
  static SHOAL_INLINE Words Code(Block b, size_t part, int step) {
    return ByteFields(b.Word(4 + part / 2 * 8 + step), part % 2 * 4, 4, part % 2 * kShift);
  }
  static SHOAL_INLINE void Unpack(Block b, size_t part, PartCodes& codes) {
    SHOAL_UNROLL
    for (int i = 0; i < 8; ++i) codes[i] = Code(b, part, i);
  }
};

struct Q5K : SixBitScales<DType::kQ5_K> {
  static constexpr CodeForm kCodes = {.largest = 31, .has_mins = true};
  static SHOAL_INLINE void Unpack(Block b, size_t part, PartCodes& codes) {
    SHOAL_UNROLL
    for (int i = 0; i < 8; ++i) {
      codes[i] = ByteFields(b.Word(12 + part / 2 * 8 + i), part % 2 * 4, 4) |
                 ByteFields(b.Word(4 + i), part, 1, 4);
    }
  }
};

struct Q6K : LooseScale<DType::kQ6_K> {
  static constexpr CodeForm kCodes = {.largest = 63, .offset = 32, .scale_run = 16};
  static SHOAL_INLINE Words RunScale(Block b, size_t run) { return SignedByte(b, 48, run); }
  static SHOAL_INLINE void Unpack(Block b, size_t part, PartCodes& codes) {
    SHOAL_UNROLL
    for (int i = 0; i < 8; ++i) {
      codes[i] = ByteFields(b.Word(part / 4 * 16 + part % 2 * 8 + i), part / 2 % 2 * 4, 4) |
                 ByteFields(b.Word(32 + part / 4 * 8 + i), part % 4 * 2, 2, 4);
    }
  }
};

struct Iq4Xs {
  static constexpr DType kType = DType::kIQ4_XS;
  static constexpr CodeForm kCodes = {kWide, kWideOffset};
  static SHOAL_INLINE Floats Scale(Block b) { return FromHalves(b.Word(0)); }
  static SHOAL_INLINE Words RunScale(Block b, size_t run) {
    return (PackedField(b, 1, run / 2, 4) | PackedField(b, 0, 8 + run / 2, 2) << 4) - 32;
  }
  static SHOAL_INLINE void Unpack(Block b, size_t part, PartCodes& codes) {
    UnpackNibbles(b, 2 + 4 * part, codes, WideCodes(LoadTable(kIq4Levels)));
  }
};

struct Fp4K {
  static constexpr DType kType = DType::kFP4_K;
  static constexpr CodeForm kCodes = {.largest = 24, .offset = 12, .scale_run = 16};
  static SHOAL_INLINE Floats Scale(Block b) { return FloatsOf(b.Word(0)); }
  static SHOAL_INLINE Words RunScale(Block b, size_t run) { return SignedByte(b, 1, run); }
  static SHOAL_INLINE void Unpack(Block b, size_t part, PartCodes& codes) {
    UnpackNibbles(b, 5 + 4 * part, codes, LoadLevels(kMxfp4Levels, kCodes.offset));
  }
};

// A format whose codes times their scales, plus kOffset, fit a byte. That costs more to unpack, and
// spares every token the scaling.
template <typename Format, int kLargest, int kOffset>
struct Prescaled : Format {
  static constexpr CodeForm kCodes = {.largest = kLargest,
                                      .offset = kOffset,
                                      .has_mins = Format::kCodes.has_mins,
                                      .scale_run = Format::kCodes.has_mins ? 16 : 32,
                                      .prescaled = true};
  static constexpr bool kPays = StepsPerDot(kLargest) == 8 && (kLargest < 128 || kWideOffset != 0);

  static SHOAL_INLINE void Unpack(Block b, size_t part, PartCodes& codes) {
    Format::Unpack(b, part, codes);
    SHOAL_UNROLL
    for (int i = 0; i < 8; ++i) {
      // Bytes borrow from each other on the way, but each ends within its range.
      codes[i] =
          (codes[i] - Format::kCodes.offset * 0x01010101U) * Format::RunScale(b, 2 * part + i / 4) +
          kOffset * 0x01010101U;
    }
  }
};

// How to unpack a format for many tokens.
template <typename Format>
struct ForManyTokens {
  using Type = Format;
};
template <>
struct ForManyTokens<Q2K> {
  using Type = std::conditional_t<Prescaled<Q2K, 45, 0>::kPays, Prescaled<Q2K, 45, 0>, Q2K>;
};
template <>
struct ForManyTokens<Q3K> {
  using Type = std::conditional_t<Prescaled<Q3K, 252, 124>::kPays, Prescaled<Q3K, 252, 124>, Q3K>;
};

template <typename... Formats>
struct FormatList {};

using BlockFormats = FormatList<Q8_0, Q4_0, Q4_1, Q5_0, Q5_1, Iq4Nl, Mxfp4, Q2K, Q3K, Q4K, Q5K, Q6K,
                                Iq4Xs, Fp4K, Q2B>;

}  // namespace shoal::cpu::SHOAL_KERNEL_SET

#endif  // SHOAL_KERNELS_CPU_SIMD_FORMATS_H_
