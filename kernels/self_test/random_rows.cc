#include "kernels/self_test/random_rows.h"

#include <algorithm>
#include <cmath>
#include <cstring>
#include <numbers>
#include <random>

#include "kernels/arithmetic.h"
#include "kernels/quant/row_codec.h"

namespace shoal {
namespace {

float Uniform(std::mt19937_64& random) { return static_cast<float>(random() >> 40) * 0x1p-24F; }

void FillBytes(std::mt19937_64& random, std::vector<std::byte>& bytes) {
  for (size_t i = 0; i < bytes.size(); i += 8) {
    const uint64_t word = random();
    std::memcpy(&bytes[i], &word, std::min<size_t>(8, bytes.size() - i));
  }
}

// The standard deviation of random blocks whose scale is one.
float UnitDeviation(const DTypeInfo& info) {
  constexpr int kBlocks = 32;
  std::mt19937_64 random(1);
  std::vector<std::byte> blocks(kBlocks * info.block_bytes);
  FillBytes(random, blocks);
  for (int i = 0; i < kBlocks; ++i) SetBlockScale(info.type, 1, &blocks[i * info.block_bytes]);
  std::vector<float> values(kBlocks * info.block_values);
  DecodeRow(info.type, blocks.data(), values);
  float squares = 0;
  for (float value : values) squares += value * value;
  return std::sqrt(squares / static_cast<float>(values.size()));
}

}  // namespace

std::vector<float> RandomFloats(size_t count, uint64_t seed, float deviation) {
  std::mt19937_64 random(seed);
  std::vector<float> values(count);
  for (float& value : values)
    value = (2 * Uniform(random) - 1) * std::numbers::sqrt3_v<float> * deviation;
  return values;
}

void SetBlockScale(DType type, float scale, std::byte* block) {
  const auto write = [&](int offset, float factor) {
    const uint16_t half = FloatToHalf(scale * factor);
    std::memcpy(block + offset, &half, sizeof(half));
  };
  switch (type) {
    case DType::kQ4_1:
    case DType::kQ5_1:
      write(2, type == DType::kQ4_1 ? -7.5F : -15.5F);
      return write(0, 1);
    case DType::kQ4_K:
    case DType::kQ5_K:
      write(2, type == DType::kQ4_K ? 7.5F : 15.5F);
      return write(0, 1);
    case DType::kQ2_K:
      write(82, 1.5F);
      return write(80, 1);
    case DType::kQ3_K:
    case DType::kQ6_K:
      return write(InfoOf(type).block_bytes - 2, 1);
    case DType::kIQ1_M:
      for (int i = 0; i < 4; ++i) {
        std::byte& byte = block[49 + 2 * i];
        byte = (byte & std::byte{15}) | static_cast<std::byte>(FloatToHalf(scale) >> 4 * i << 4);
      }
      return;
    case DType::kMXFP4:
      block[0] = static_cast<std::byte>((BitsOf(scale * 1.4F) >> 23) + 1);
      return;
    case DType::kFP4_K:
      std::memcpy(block, &scale, sizeof(scale));
      return;
    default:
      return write(0, 1);
  }
}

std::vector<std::byte> RandomRows(DType type, int64_t rows, int cols, uint64_t seed,
                                  float deviation) {
  std::vector<std::byte> bytes(rows * FileRowBytes(type, cols));
  if (!IsQuantized(type)) {
    EncodeRow(type, RandomFloats(rows * cols, seed, deviation), bytes.data());
    return bytes;
  }
  std::mt19937_64 random(seed);
  FillBytes(random, bytes);
  const DTypeInfo& info = InfoOf(type);
  const float scale = deviation / UnitDeviation(info);
  for (size_t at = 0; at < bytes.size(); at += info.block_bytes) {
    SetBlockScale(type, scale * (0.75F + Uniform(random) / 2), &bytes[at]);
  }
  return bytes;
}

}  // namespace shoal
