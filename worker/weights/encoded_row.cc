#include "worker/weights/encoded_row.h"

#include <algorithm>
#include <cmath>
#include <cstring>

#include "kernels/arithmetic.h"
#include "kernels/quant/codebooks.h"
#include "kernels/quant/row_codec.h"

namespace shoal {
namespace {

using Encoding = TensorRef::Encoding;
using ScaleType = TensorRef::Scales::Type;

constexpr int kNvfp4Run = 16;
constexpr int kBlock = 32;
constexpr RawTypeInfo kNvfp4 = InfoOf(RawType::kNvfp4);

// It is a half with one bit less of exponent, which has no infinity.
float FromE4M3(std::byte byte) {
  const auto bits = static_cast<uint32_t>(byte);
  if ((bits & 0x7f) == 0x7f) return kNan;
  return HalfToFloat((bits & 0x80) << 8 | (bits & 0x7f) << 7) * 256;
}

float ReadScale(const TensorRef::Scales& scales, const std::byte* at) {
  if (scales.type == ScaleType::kE4M3) return FromE4M3(*at);
  if (scales.type == ScaleType::kE8M0) return std::ldexp(1.0F, static_cast<int>(*at) - 127);
  float scale = 0;
  DecodeRow(scales.type == ScaleType::kF32   ? DType::kF32
            : scales.type == ScaleType::kF16 ? DType::kF16
                                             : DType::kBF16,
            at, {&scale, 1});
  return scale;
}

// TQ1_0 has five digits of base three in each of 32 bytes, then in each of 16, and four in each
// of 4. A byte is their fraction of 256.
int TritAt(const std::byte* block, int i) {
  constexpr int kPowers[] = {1, 3, 9, 27, 81};
  const int start = i < 160 ? 0 : i < 240 ? 32 : 48;
  const int width = i < 160 ? 32 : i < 240 ? 16 : 4;
  i -= 5 * start;
  return static_cast<int>(block[start + i % width]) * kPowers[i / width] % 256 * 3 / 256;
}

// One more than the level of a block's value i.
int TwoBitsAt(RawType type, const std::byte* block, int i) {
  const auto field = [&](int byte, int shift, int mask) {
    return static_cast<int>(block[byte]) >> shift & mask;
  };
  if (type == RawType::kQ1) return 2 * field(2 + i / 8, i % 8, 1);
  if (type == RawType::kQ2) return field(2 + i / 4, i % 4 * 2, 3);
  return type == RawType::kTq2 ? field(i / 128 * 32 + i % 32, i / 32 % 4 * 2, 3) : TritAt(block, i);
}

void PackTwoBits(RawType type, const std::byte* row, int first, std::byte* to) {
  const RawTypeInfo& info = InfoOf(type);
  const std::byte* block = row + first / info.block_values * info.block_bytes;
  std::memcpy(to, type >= RawType::kTq1 ? block + info.block_bytes - 2 : block, 2);
  std::memset(to + 2, 0, kBlock / 4);
  for (int i = 0; i < kBlock; ++i)
    to[2 + i % 8] |=
        static_cast<std::byte>(TwoBitsAt(type, block, first % info.block_values + i) << i / 8 * 2);
}

}  // namespace

EncodedRow::EncodedRow(const TensorRef& tensor, const std::byte* codes, const std::byte* scales,
                       const std::byte* factor)
    : tensor_(tensor), codes_(codes), scales_(scales) {
  if (tensor.factor) factor_ = ReadScale(*tensor.factor, factor);
  if (tensor.factor_divides) factor_ = 1 / factor_;
}

// A GGUF block has its runs' scales, and then for each run bytes with values i and i + 8.
int EncodedRow::Nibble(int col) const {
  if (tensor_.encoding != Encoding::kBlocks)
    return static_cast<int>(codes_[col / 2]) >> col % 2 * 4 & 15;
  const std::byte* block = codes_ + col / kNvfp4.block_values * kNvfp4.block_bytes;
  const int run = col % kNvfp4.block_values / kNvfp4Run;
  return static_cast<int>(block[4 + run * 8 + col % 8]) >> col / 8 % 2 * 4 & 15;
}

float EncodedRow::ScaleAt(int col) const {
  if (tensor_.encoding == Encoding::kBlocks) {
    return factor_ * FromE4M3(codes_[col / kNvfp4.block_values * kNvfp4.block_bytes +
                                     col % kNvfp4.block_values / kNvfp4Run]);
  }
  if (!tensor_.scales) return factor_;
  const TensorRef::Scales& scales = *tensor_.scales;
  return factor_ * ReadScale(scales, scales_ + col / scales.block_cols * scales.value_bytes());
}

void EncodedRow::Decode(std::span<float> values) const {
  if (tensor_.encoding == Encoding::kPlain) return DecodeRow(tensor_.file_type, codes_, values);
  if (tensor_.raw > RawType::kNvfp4) {
    std::byte block[InfoOf(DType::kQ2_B).block_bytes];
    for (int first = 0; first < tensor_.cols; first += kBlock) {
      PackTwoBits(tensor_.raw, codes_, first, block);
      DecodeRow(DType::kQ2_B, block, values.subspan(first, kBlock));
    }
    return;
  }
  const int run = tensor_.scales                       ? tensor_.scales->block_cols
                  : tensor_.encoding == Encoding::kFp8 ? tensor_.cols
                                                       : kNvfp4Run;
  for (int first = 0; first < tensor_.cols; first += run) {
    const float scale = ScaleAt(first);
    for (int col = first; col < std::min(tensor_.cols, first + run); ++col) {
      values[col] =
          scale * (tensor_.encoding == Encoding::kFp8    ? FromE4M3(codes_[col])
                   : tensor_.encoding == Encoding::kInt4 ? static_cast<float>(Nibble(col) - 8)
                                                         : 0.5F * kMxfp4Levels[Nibble(col)]);
    }
  }
}

// Bytes with values i and i + 16.
void EncodedRow::PackNibbles(int first, std::byte* to) const {
  for (int i = 0; i < kBlock / 2; ++i)
    to[i] = static_cast<std::byte>(Nibble(first + i) | Nibble(first + i + kBlock / 2) << 4);
}

// A scale has four significant bits, so it stays exact within a factor of eight of the largest.
void EncodedRow::PackFp4K(int first, std::byte* to) const {
  constexpr int kValues = InfoOf(DType::kFP4_K).block_values;
  float scales[kValues / kNvfp4Run];
  float largest = 0;
  for (int run = 0; run < std::size(scales); ++run) {
    scales[run] = ScaleAt(first + run * kNvfp4Run);
    if (!(std::abs(scales[run]) <= largest) && !std::isnan(largest))
      largest = std::abs(scales[run]);
  }
  const bool usable = std::isnormal(largest) && std::isnormal(largest / factor_);
  const float unit =
      usable ? factor_ * std::ldexp(1.0F, std::ilogb(largest / factor_ * 1.01F) - 6) : largest;
  const float scale = unit / 2;  // The levels are doubled.
  std::memcpy(to, &scale, sizeof(scale));
  to += sizeof(scale);
  for (const float own : scales)
    *to++ = static_cast<std::byte>(usable ? std::lround(own / unit) : 0);
  for (int col = 0; col < kValues; col += kBlock) PackNibbles(first + col, to + col / 2);
}

void EncodedRow::Convert(std::span<float> room, std::byte* to) const {
  const DTypeInfo& info = InfoOf(tensor_.type);
  if (info.type != DType::kMXFP4 && info.type != DType::kQ4_0 && info.type < DType::kFP4_K) {
    Decode(room);
    return EncodeRow(info.type, room, to);
  }
  for (int first = 0; first < tensor_.cols; first += info.block_values, to += info.block_bytes) {
    if (info.type == DType::kFP4_K) {
      PackFp4K(first, to);
    } else if (info.type == DType::kQ2_B) {
      PackTwoBits(tensor_.raw, codes_, first, to);
    } else if (info.type == DType::kMXFP4) {
      to[0] = scales_[first / kBlock];
      PackNibbles(first, to + 1);
    } else {
      const uint16_t scale = FloatToHalf(ScaleAt(first));
      std::memcpy(to, &scale, sizeof(scale));
      PackNibbles(first, to + sizeof(scale));
    }
  }
}

}  // namespace shoal
