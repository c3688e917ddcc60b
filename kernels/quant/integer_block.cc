#include "kernels/quant/integer_block.h"

#include <bit>
#include <cstring>

#include "kernels/arithmetic.h"
#include "kernels/quant/codebooks.h"

namespace shoal {
namespace {

using Bytes = const uint8_t*;

uint32_t Read16(Bytes at) { return at[0] | at[1] << 8; }
uint32_t Read32(Bytes at) { return Read16(at) | Read16(at + 2) << 16; }
float ReadHalf(Bytes at) { return HalfToFloat(Read16(at)); }

// Field i of an array whose fields are `bits` wide and lie one after another.
int Packed(Bytes at, int i, int bits) {
  return at[i * bits / 8] >> (i * bits % 8) & ((1 << bits) - 1);
}

// Field i of an array that fills the low bits of `width` bytes, then their next bits, and so on.
template <int kBits, int kWidth>
int Planar(Bytes at, unsigned i) {
  constexpr unsigned kPerChunk = kWidth * 8 / kBits;
  const int byte = at[i / kPerChunk * kWidth + i % kWidth];
  return byte >> (i % kPerChunk / kWidth * kBits) & ((1 << kBits) - 1);
}

template <int kCount, typename Function>
void Fill(int8_t* out, Function value_at) {
  for (int i = 0; i < kCount; ++i) out[i] = static_cast<int8_t>(value_at(i));
}

void SetMinScale(float min_scale, IntegerBlock& out) {
  out.has_mins = true;
  out.min_scale = min_scale;
  out.run_mins[0] = out.run_mins[1] = 1;
}

// Q4_K and Q5_K begin alike: two halves, then eight scales and eight minimums of six bits.
void UnpackSixBitScales(Bytes b, IntegerBlock& out) {
  out.scale = ReadHalf(b);
  SetMinScale(-ReadHalf(b + 2), out);
  const auto field = [b](int j, int is_min) {
    Bytes own = b + 4 + 4 * is_min;
    return j < 4 ? own[j] & 63 : (b[8 + j] >> 4 * is_min & 15) | (own[j - 4] >> 6 << 4);
  };
  Fill<16>(out.run_scales, [&](int run) { return field(run / 2, 0); });
  Fill<16>(out.run_mins, [&](int run) { return field(run / 2, 1); });
}

// The level of weight i, in a codebook entry of four weights or of eight.
int LevelOfFour(uint16_t entry, int i) { return entry >> (i % 2 * 8 + i / 2 % 2 * 4) & 15; }
int LevelOfEight(uint16_t entry, int i) { return LevelOfFour(entry, i) >> i / 4 % 2 * 2 & 3; }

// Weight i of eight, whose signs are the bits of `signs`.
int SignedLevel(const int8_t* levels, int level, uint32_t signs, int i) {
  return levels[level + 8 * (signs >> i % 8 & 1)];
}

// Seven signs are stored, and the eighth makes the number of negative weights even.
uint32_t WithParity(uint32_t bits) { return (bits & 127) | (std::popcount(bits & 127) & 1) << 7; }

// Eight times (level - 1 +- 1/8).
int Iq1Code(int index, bool shift_down, int i) {
  return 8 * (LevelOfEight(kIq1Grid[index], i) - 1) + (shift_down ? -1 : 1);
}

void UnpackIq1M(Bytes b, IntegerBlock& out) {
  uint32_t half = 0;
  for (int i = 0; i < 4; ++i) half |= Read16(b + 48 + 2 * i) >> 12 << 4 * i;
  out.scale = HalfToFloat(half) / 8;
  Fill<16>(out.run_scales,
           [b](int run) { return 2 * (Read16(b + 48 + run / 4 * 2) >> run % 4 * 3 & 7) + 1; });
  Fill<256>(out.codes, [b](int i) {
    const int high = Packed(b + 32, i / 8, 4);
    return Iq1Code(b[i / 8] | (high & 7) << 8, high >= 8, i);
  });
}

void UnpackGridBlock(DType type, Bytes b, IntegerBlock& out) {
  const float scale = ReadHalf(b);
  b += 2;
  switch (type) {
    case DType::kIQ1_S:
      out.scale = scale / 8;
      Fill<16>(out.run_scales, [b](int run) { return 2 * (b[33 + run / 2 * 2] >> 4 & 7) + 1; });
      return Fill<256>(out.codes, [b](int i) {
        const uint32_t high = Read16(b + 32 + i / 32 * 2);
        return Iq1Code(b[i / 8] | (high >> i / 8 % 4 * 3 & 7) << 8, high >= 0x8000, i);
      });
    case DType::kIQ2_XXS:
      out.scale = scale / 8;
      Fill<16>(out.run_scales, [b](int run) { return 2 * (b[run / 2 * 8 + 7] >> 4) + 1; });
      return Fill<256>(out.codes, [b](int i) {
        Bytes part = b + i / 32 * 8;
        return SignedLevel(kIq2Levels, LevelOfEight(kIq2XxsGrid[part[i / 8 % 4]], i),
                           WithParity(Read32(part + 4) >> i / 8 % 4 * 7), i);
      });
    case DType::kIQ2_XS:
      out.scale = scale / 8;
      Fill<16>(out.run_scales, [b](int run) { return 2 * Packed(b + 64, run, 4) + 1; });
      return Fill<256>(out.codes, [b](int i) {
        const uint32_t field = Read16(b + i / 8 * 2);
        return SignedLevel(kIq2Levels, LevelOfEight(kIq2XsGrid[field & 511], i),
                           WithParity(field >> 9), i);
      });
    case DType::kIQ2_S:
      out.scale = scale / 8;
      Fill<16>(out.run_scales, [b](int run) { return 2 * Packed(b + 72, run, 4) + 1; });
      return Fill<256>(out.codes, [b](int i) {
        const int index = b[i / 8] | Packed(b + 64, i / 8, 2) << 8;
        return SignedLevel(kIq2Levels, LevelOfEight(kIq2SGrid[index], i), b[32 + i / 8], i);
      });
    case DType::kIQ3_XXS:
      out.scale = scale / 4;
      Fill<16>(out.run_scales, [b](int run) { return 2 * (b[67 + run / 2 * 4] >> 4) + 1; });
      return Fill<256>(out.codes, [b](int i) {
        return SignedLevel(kIq3XxsLevels, LevelOfFour(kIq3XxsGrid[b[i / 4]], i),
                           WithParity(Read32(b + 64 + i / 32 * 4) >> i / 8 % 4 * 7), i);
      });
    default:  // IQ3_S
      out.scale = scale;
      Fill<16>(out.run_scales, [b](int run) { return 2 * Packed(b + 104, run / 2, 4) + 1; });
      return Fill<256>(out.codes, [b](int i) {
        const int index = b[i / 4] | Packed(b + 64, i / 4, 1) << 8;
        return SignedLevel(kIq3SLevels, LevelOfFour(kIq3SGrid[index], i), b[72 + i / 8], i);
      });
  }
}

void UnpackBlockOf256(DType type, Bytes b, IntegerBlock& out) {
  switch (type) {
    case DType::kQ2_K:
      out.scale = ReadHalf(b + 80);
      SetMinScale(-ReadHalf(b + 82), out);
      Fill<16>(out.run_scales, [b](int run) { return b[run] & 15; });
      Fill<16>(out.run_mins, [b](int run) { return b[run] >> 4; });
      return Fill<256>(out.codes, [b](int i) { return Planar<2, 32>(b + 16, i); });
    case DType::kQ3_K:
      out.scale = ReadHalf(b + 108);
      Fill<16>(out.run_scales, [b](int run) {
        return Planar<4, 8>(b + 96, run) + 16 * Planar<2, 4>(b + 104, run) - 32;
      });
      return Fill<256>(
          out.codes, [b](int i) { return Planar<2, 32>(b + 32, i) + 4 * Planar<1, 32>(b, i) - 4; });
    case DType::kQ4_K:
      UnpackSixBitScales(b, out);
      return Fill<256>(out.codes, [b](int i) { return Planar<4, 32>(b + 16, i); });
    case DType::kQ5_K:
      UnpackSixBitScales(b, out);
      return Fill<256>(out.codes, [b](int i) {
        return Planar<4, 32>(b + 48, i) + 16 * Planar<1, 32>(b + 16, i);
      });
    case DType::kQ6_K:
      out.scale = ReadHalf(b + 208);
      std::memcpy(out.run_scales, b + 192, 16);
      return Fill<256>(out.codes, [b](int i) {
        return Planar<4, 64>(b, i) + 16 * Planar<2, 32>(b + 128, i) - 32;
      });
    case DType::kIQ4_XS:
      out.scale = ReadHalf(b);
      Fill<16>(out.run_scales, [b](int run) {
        return Packed(b + 4, run / 2, 4) + 16 * Packed(b + 2, run / 2, 2) - 32;
      });
      return Fill<256>(out.codes, [b](int i) { return kIq4Levels[Planar<4, 16>(b + 8, i)]; });
    case DType::kFP4_K:
      out.scale = FloatOf(Read32(b));
      std::memcpy(out.run_scales, b + 4, 16);
      return Fill<256>(out.codes, [b](int i) { return kMxfp4Levels[Planar<4, 16>(b + 20, i)]; });
    case DType::kIQ1_M:
      return UnpackIq1M(b, out);
    default:
      return UnpackGridBlock(type, b, out);
  }
}

void UnpackBlockOf32(DType type, Bytes b, IntegerBlock& out) {
  out.scale = ReadHalf(b);
  switch (type) {
    case DType::kQ2_B:
      return Fill<32>(out.codes, [b](int i) { return Planar<2, 8>(b + 2, i) - 1; });
    case DType::kQ4_0:
      return Fill<32>(out.codes, [b](int i) { return Planar<4, 16>(b + 2, i) - 8; });
    case DType::kQ4_1:
      SetMinScale(ReadHalf(b + 2), out);
      return Fill<32>(out.codes, [b](int i) { return Planar<4, 16>(b + 4, i); });
    case DType::kQ5_0:
      return Fill<32>(out.codes, [b](int i) {
        return Planar<4, 16>(b + 6, i) + 16 * Packed(b + 2, i, 1) - 16;
      });
    case DType::kQ5_1:
      SetMinScale(ReadHalf(b + 2), out);
      return Fill<32>(out.codes,
                      [b](int i) { return Planar<4, 16>(b + 8, i) + 16 * Packed(b + 4, i, 1); });
    case DType::kIQ4_NL:
      return Fill<32>(out.codes, [b](int i) { return kIq4Levels[Planar<4, 16>(b + 2, i)]; });
    case DType::kMXFP4:
      out.scale = FloatOf(b[0] < 2 ? 0x200000U << b[0] : (b[0] - 1U) << 23);  // 2^(b[0] - 128)
      return Fill<32>(out.codes, [b](int i) { return kMxfp4Levels[Planar<4, 16>(b + 1, i)]; });
    default:  // Q8_0
      std::memcpy(out.codes, b + 2, 32);
  }
}

}  // namespace

IntegerBlock UnpackBlock(DType type, const std::byte* block) {
  IntegerBlock out;
  const auto unpack = InfoOf(type).block_values == 32 ? UnpackBlockOf32 : UnpackBlockOf256;
  unpack(type, reinterpret_cast<Bytes>(block), out);
  return out;
}

}  // namespace shoal
