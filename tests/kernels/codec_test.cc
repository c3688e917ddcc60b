#include <gtest/gtest.h>

#include <cmath>
#include <fstream>
#include <iterator>
#include <string>
#include <vector>

#include "kernels/arithmetic.h"
#include "kernels/quant/row_codec.h"
#include "kernels/self_test/random_rows.h"

namespace shoal {
namespace {

// These two mirror make_golden.py.
std::vector<std::byte> CounterBytes(size_t count) {
  std::vector<std::byte> bytes(count);
  for (size_t i = 0; i < count; ++i) {
    const uint64_t mixed = (i + 1) * 0x9E3779B97F4A7C15;
    bytes[i] = static_cast<std::byte>((mixed ^ mixed >> 30) * 0xBF58476D1CE4E5B9 >> 56);
  }
  return bytes;
}

uint64_t Checksum(const std::vector<float>& values) {
  uint64_t sum = 0;
  for (size_t i = 0; i < values.size(); ++i) {
    sum += (std::isnan(values[i]) ? 1 : BitsOf(values[i])) * (2 * i + 1);
  }
  return sum;
}

TEST(RowCodec, DecodesEveryTypeAsGgufDoes) {
  std::ifstream golden("tests/kernels/golden/decoded.txt");
  std::vector<float> values(1 << 18);
  for (const DTypeInfo& info : kDTypes) {
    if (info.type >= DType::kFP4_K) continue;  // Shoal's own: see encoded_weights_test.cc.
    std::string name;
    uint64_t expected = 0;
    golden >> name >> expected;
    ASSERT_EQ(name, info.name);
    DecodeRow(info.type, CounterBytes(FileRowBytes(info.type, 1 << 18)).data(), values);
    EXPECT_EQ(Checksum(values), expected) << name;
  }
}

TEST(RowCodec, EncodesAsGgufDoes) {
  std::ifstream golden("tests/kernels/golden/encoded.bin", std::ios::binary);
  std::vector<float> values(512);
  for (DType type : {DType::kF32, DType::kF16, DType::kBF16, DType::kQ8_0}) {
    std::vector<std::byte> expected(FileRowBytes(type, 512));
    ASSERT_TRUE(golden.read(reinterpret_cast<char*>(expected.data()), std::ssize(expected)));
    if (type == DType::kF32) DecodeRow(type, expected.data(), values);
    std::vector<std::byte> actual(expected.size());
    EncodeRow(type, values, actual.data());
    EXPECT_EQ(actual, expected) << InfoOf(type).name;
  }
}

TEST(RowCodec, QuantizingDoesNotHideNanOrInfinity) {
  for (float bad : {kNan, kInfinity, -kInfinity}) {
    std::vector<float> values = RandomFloats(64, 1);
    values[40] = bad;
    std::byte blocks[68];
    EncodeRow(DType::kQ8_0, values, blocks);
    DecodeRow(DType::kQ8_0, blocks, values);
    for (int i = 0; i < 64; ++i) EXPECT_EQ(std::isnan(values[i]), i >= 32);
  }
}

TEST(RandomRows, HaveTheDeviationAskedFor) {
  for (const DTypeInfo& info : kDTypes) {
    std::vector<float> values(16 * 512);
    DecodeRow(info.type, RandomRows(info.type, 16, 512, 7, 0.05F).data(), values);
    double squares = 0;
    for (float value : values) squares += value * value;
    EXPECT_NEAR(std::sqrt(squares / 8192), 0.05, 0.02) << info.name;
  }
}

}  // namespace
}  // namespace shoal
