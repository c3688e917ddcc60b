#include <algorithm>
#include <cmath>
#include <cstring>
#include <vector>

#include "kernels/arithmetic.h"
#include "kernels/self_test/random_rows.h"
#include "tests/kernels/harness.h"

namespace shoal {
namespace {

using ProductsTest = DeviceTest;

// Two and a bit spans, where the type allows the bit.
int OddCols(DType type) {
  return !IsQuantized(type) ? 531 : InfoOf(type).block_values == 32 ? 576 : 768;
}

struct MatrixCase {
  DType type;
  int rows;
  int cols;
  std::vector<std::byte> weights = RandomRows(type, rows, cols, 1);
};

// Multiplies in batches of the given sizes; the last size repeats.
std::vector<float> Multiply(Device& device, const MatrixCase& matrix,
                            const std::vector<float>& inputs,
                            const std::vector<int>& batches = {1000}) {
  const int tokens = static_cast<int>(inputs.size()) / matrix.cols;
  const Guarded<std::byte> weights(PackedMatrixBytes(matrix.type, matrix.rows, matrix.cols));
  const Matrix packed = {matrix.type, matrix.rows, matrix.cols, weights.data()};
  LoadInPieces(device, packed, matrix.weights);
  const Guarded<float> x(inputs);
  const Guarded<float> out(tokens * matrix.rows);
  for (int first = 0, i = 0; first < tokens; ++i) {
    const int count = std::min(tokens - first, batches[std::min<size_t>(i, batches.size() - 1)]);
    const Guarded<std::byte> workspace(
        MatMulWorkspaceBytes(count, 1, matrix.cols, device.info().threads));
    const Product product = {packed, {}, out.view(tokens, 1, matrix.rows).Rows(first, count)};
    const NoAllocations none;
    device.MatMul(x.view(tokens, 1, matrix.cols).Rows(first, count), {&product, 1},
                  workspace.span());
    first += count;
  }
  return out.values();
}

// What weights of `type` see of `x`: the nearest multiple of each block's largest value / 127.
std::vector<double> AsSeenBy(DType type, std::vector<double> x) {
  const int block = InfoOf(type).block_values;
  for (size_t first = 0; block > 1 && first < x.size(); first += block) {
    double step = 0;
    for (int i = 0; i < block; ++i) step = std::max(step, std::abs(x[first + i]) / 127);
    for (int i = 0; i < block; ++i) x[first + i] = std::round(x[first + i] / step) * step;
  }
  return x;
}

std::vector<double> ExactProduct(const MatrixCase& matrix, const std::vector<double>& x) {
  const std::vector<float> weights = Decoded(matrix.type, matrix.weights);
  const std::vector<double> seen = AsSeenBy(matrix.type, x);
  std::vector<double> out(matrix.rows);
  for (size_t i = 0; i < weights.size(); ++i)
    out[i / matrix.cols] += weights[i] * seen[i % matrix.cols];
  return out;
}

TEST_F(ProductsTest, EveryTypeAgreesWithDoubles) {
  for (const DTypeInfo& info : kDTypes) {
    SCOPED_TRACE(info.name);
    const MatrixCase matrix = {info.type, 37, OddCols(info.type)};
    const std::vector<float> x = RandomFloats(matrix.cols, 2);
    const std::vector<float> out =
        OnEveryDevice([&](Device& device) { return Multiply(device, matrix, x); });
    const std::vector<double> expected = ExactProduct(matrix, {x.begin(), x.end()});
    for (int i = 0; i < matrix.rows; ++i) EXPECT_NEAR(out[i], expected[i], 2e-6);
    if (info.type == DType::kMXFP4) ExpectDigest(0xc729e4237416de4d);  // The last of GGUF's types.
  }
  ExpectDigest(0x3f96105c9d95529c);
}

TEST_F(ProductsTest, BitsDoNotDependOnTheBatch) {
  for (const DTypeInfo& info : kDTypes) {
    for (const auto& [rows, cols] :
         {std::pair(3, info.block_values), std::pair(67, OddCols(info.type))}) {
      SCOPED_TRACE(info.name);
      const MatrixCase matrix = {info.type, rows, cols};
      const std::vector<float> x = RandomFloats(103 * cols, 3);
      const std::vector<float> whole =
          OnEveryDevice([&](Device& device) { return Multiply(device, matrix, x); });
      for (size_t i = 1; i < devices_.size(); ++i) {
        EXPECT_TRUE(
            SameBits(Multiply(*devices_[i], matrix, x, {0, 1, 2, 3, 4, 5, 6, 7, 8, 9}), whole));
      }
    }
  }
}

// Many tokens take a short cut, which the largest scales must not.
TEST_F(ProductsTest, Mxfp4HasTheSameBitsWithEveryExponent) {
  MatrixCase matrix = {DType::kMXFP4, 256, 64};
  for (int block = 0; block < 2 * matrix.rows; ++block)
    matrix.weights[block * InfoOf(matrix.type).block_bytes] = static_cast<std::byte>(block / 2);
  const std::vector<float> x = RandomFloats(13 * matrix.cols, 3);
  const std::vector<float> whole =
      OnEveryDevice([&](Device& device) { return Multiply(device, matrix, x); });
  EXPECT_TRUE(SameBits(Multiply(*devices_.back(), matrix, x, {1}), whole));
}

// The inputs quantize to +-127.
TEST_F(ProductsTest, ExtremeCodesDoNotSaturate) {
  for (const DTypeInfo& info : kDTypes) {
    if (!IsQuantized(info.type)) continue;
    SCOPED_TRACE(info.name);
    const MatrixCase matrix = {info.type, kExtremeSize, kExtremeSize, ExtremeRows(info.type)};
    std::vector<float> x(2 * kExtremeSize, 1);
    std::fill_n(x.begin(), kExtremeSize, -1);
    for (int batch : {1, 2}) {
      const std::vector<float> out =
          OnEveryDevice([&](Device& device) { return Multiply(device, matrix, x, {batch}); });
      const std::vector<double> expected =
          ExactProduct(matrix, std::vector<double>(kExtremeSize, -1));
      for (int i = 0; i < kExtremeSize; ++i)
        EXPECT_NEAR(out[i], expected[i], 1e-5 * (1 + std::abs(expected[i])));
    }
  }
}

TEST_F(ProductsTest, NanAndInfinityStayInTheirRow) {
  for (DType type : {DType::kBF16, DType::kQ8_0, DType::kQ4_K}) {
    const MatrixCase matrix = {type, 20, 512};
    std::vector<float> x = RandomFloats(6 * 512, 4);
    x[1 * 512 + 300] = kNan;
    x[3 * 512 + 7] = -kInfinity;
    std::fill_n(&x[4 * 512], 256, 0);
    std::fill_n(&x[4 * 512 + 256], 256, 1e-42F);
    const std::vector<float> out =
        OnEveryDevice([&](Device& device) { return Multiply(device, matrix, x); });
    for (int i = 0; i < out.size(); ++i)
      EXPECT_EQ(std::isfinite(out[i]), i / 20 != 1 && i / 20 != 3) << i;
  }
}

TEST_F(ProductsTest, SeveralProductsWithHeadsBiasesAndStrides) {
  constexpr int kTokens = 5, kHeads = 3, kRows = 19, kCols = 256;
  const std::vector<DType> types = {DType::kQ6_K, DType::kF16, DType::kQ4_0, DType::kQ8_0,
                                    DType::kQ4_K};
  const int all_rows = static_cast<int>(types.size()) * kRows;
  const Guarded<float> input(RandomFloats(kTokens * kHeads * (kCols + 3), 5));
  const View x = input.view(kTokens, kHeads, kCols + 3).Cols(3, kCols);
  const Guarded<float> bias(RandomFloats(kHeads * kRows, 6));
  const auto matrix_of = [](DType type, int head) {
    return MatrixCase{type, kRows, kCols, RandomRows(type, kRows, kCols, head)};
  };

  std::vector<float> result = OnEveryDevice([&](Device& device) {
    const Guarded<float> out(kTokens * kHeads * all_rows);
    std::vector<Guarded<std::byte>> memory;
    std::vector<Product> products;
    for (int i = 0; i < types.size(); ++i) {
      const size_t bytes = PackedMatrixBytes(types[i], kRows, kCols);
      std::byte* data = memory.emplace_back(kHeads * bytes).data();
      for (int head = 0; head < kHeads; ++head) {
        LoadInPieces(device, {types[i], kRows, kCols, data + head * bytes},
                     matrix_of(types[i], head).weights);
      }
      products.push_back({{types[i], kRows, kCols, data, kHeads},
                          bias.span(),
                          out.view(kTokens, kHeads, all_rows).Cols(i * kRows, kRows)});
    }
    const Guarded<std::byte> workspace(
        MatMulWorkspaceBytes(kTokens, kHeads, kCols, device.info().threads));
    device.MatMul(x, products, workspace.span());
    return out.values();
  });
  const View out = View::Dense(result.data(), kTokens, kHeads, all_rows);
  for (int i = 0; i < types.size(); ++i) {
    for (int head = 0; head < kHeads; ++head) {
      const std::vector<double> expected =
          ExactProduct(matrix_of(types[i], head), {x.at(4, head), x.at(4, head) + kCols});
      for (int row = 0; row < kRows; ++row) {
        EXPECT_NEAR(out.at(4, head)[i * kRows + row],
                    expected[row] + bias.data()[head * kRows + row], 2e-6);
      }
    }
  }
}

TEST_F(ProductsTest, EmbedDecodesRows) {
  for (const DTypeInfo& info : kDTypes) {
    const MatrixCase table = {info.type, 35, OddCols(info.type)};
    const Guarded<int32_t> tokens(std::vector<int32_t>{34, 0, 17, 17});
    const std::vector<float> rows = OnEveryDevice([&](Device& device) {
      const Guarded<std::byte> memory(PackedMatrixBytes(table.type, table.rows, table.cols));
      const Matrix packed = {table.type, table.rows, table.cols, memory.data()};
      LoadInPieces(device, packed, table.weights);
      const Guarded<float> out(4 * table.cols);
      {
        const NoAllocations none;
        device.Embed(packed, tokens.span(), 12, out.view(4, 1, table.cols));
      }
      return out.values();
    });
    const std::vector<float> all = Decoded(table.type, table.weights);
    for (int i = 0; i < rows.size(); ++i) {
      ASSERT_EQ(rows[i], 12 * all[tokens.data()[i / table.cols] * table.cols + i % table.cols])
          << info.name;
    }
  }
}

// Shards on different CPUs exchange these bytes.
TEST_F(ProductsTest, QuantizedRowsAreTheSameBytes) {
  std::vector<float> values = RandomFloats(70 * 512, 7);
  for (int i = 0; i < 255; ++i) values[i] = static_cast<float>(i) - 126.5F;  // Ties.
  for (int i = 0; i < 256; i += 32) values[i] = -254;
  values[600] = kInfinity;
  const Guarded<float> x(values);
  for (auto format :
       {ActivationFormat::kF32, ActivationFormat::kInt8By32, ActivationFormat::kInt8By256}) {
    std::vector<std::byte> expected;
    for (const auto& device : devices_) {
      const Guarded<std::byte> out(70 * ActivationRowBytes(format, 512));
      {
        const NoAllocations none;
        device->Quantize(x.view(70, 1, 512), format, out.span());
      }
      if (expected.empty()) expected = out.values();
      EXPECT_TRUE(out.values() == expected) << device->info().kernels;
    }
  }
}

struct ExpertCase {
  ExpertCase(const FfnShape& shape, int seed)
      : gate{shape.gate_type, shape.hidden, shape.width,
             RandomRows(shape.gate_type, shape.hidden, shape.width, 3 * seed, 0.1F)},
        up{shape.up_type, shape.hidden, shape.width,
           RandomRows(shape.up_type, shape.hidden, shape.width, 3 * seed + 1)},
        down{shape.down_type, shape.width, shape.hidden,
             RandomRows(shape.down_type, shape.width, shape.hidden, 3 * seed + 2)},
        shape(shape),
        gate_bias(RandomFloats(shape.hidden, 3 * seed + 20, shape.biased ? 0.5F : 0)),
        up_bias(RandomFloats(shape.hidden, 3 * seed + 21, shape.biased ? 0.5F : 0)),
        down_bias(RandomFloats(shape.width, 3 * seed + 22, shape.biased ? 0.5F : 0)) {}

  Guarded<std::byte> Load(Device& device) const {
    Guarded<std::byte> slot(shape.slot_bytes());
    for (const auto& [matrix, offset] :
         {std::pair(&gate, size_t{0}), std::pair(&up, shape.up_offset()),
          std::pair(&down, shape.down_offset())}) {
      LoadInPieces(device, {matrix->type, matrix->rows, matrix->cols, slot.data() + offset},
                   matrix->weights);
    }
    if (shape.biased) {
      std::memcpy(slot.data() + shape.gate_bias_offset(), gate_bias.data(), 4 * shape.hidden);
      std::memcpy(slot.data() + shape.up_bias_offset(), up_bias.data(), 4 * shape.hidden);
      std::memcpy(slot.data() + shape.down_bias_offset(), down_bias.data(), 4 * shape.width);
    }
    return slot;
  }

  std::vector<float> RunInPlace(Device& device, const std::vector<float>& inputs) const {
    const int rows = static_cast<int>(inputs.size()) / shape.width;
    const Guarded<std::byte> slot = Load(device);
    const Guarded<float> x(inputs);
    const Guarded<std::byte> workspace(FfnWorkspaceBytes(shape, rows, 1, 1, device.info().threads));
    {
      const NoAllocations none;
      device.Ffn(x.view(rows, 1, shape.width), shape, slot.data(), x.view(rows, 1, shape.width),
                 workspace.span());
    }
    return x.values();
  }

  MatrixCase gate;
  MatrixCase up;
  MatrixCase down;
  FfnShape shape;
  std::vector<float> gate_bias;
  std::vector<float> up_bias;
  std::vector<float> down_bias;
};

constexpr FfnShape kFfnShapes[] = {
    {DType::kF32, DType::kBF16, DType::kF16, 43, 27},
    {DType::kQ4_K, DType::kQ4_K, DType::kQ6_K, 256, 256},
    {DType::kQ8_0, DType::kQ4_0, DType::kQ5_0, 96, 160},
    {DType::kIQ2_XXS, DType::kQ8_0, DType::kBF16, 256, 40},
};

TEST_F(ProductsTest, FfnAgreesWithDoubles) {
  for (const FfnShape& shape : kFfnShapes) {
    const ExpertCase expert(shape, 1);
    const std::vector<float> x = RandomFloats(51 * shape.width, 8);
    const std::vector<float> out =
        OnEveryDevice([&](Device& device) { return expert.RunInPlace(device, x); });
    const std::vector<double> row(x.begin(), x.begin() + shape.width);
    const std::vector<double> gate = ExactProduct(expert.gate, row);
    std::vector<double> hidden = ExactProduct(expert.up, row);
    for (int i = 0; i < shape.hidden; ++i) hidden[i] *= gate[i] / (1 + std::exp(-gate[i]));
    const std::vector<double> expected = ExactProduct(expert.down, hidden);
    for (int i = 0; i < shape.width; ++i) EXPECT_NEAR(out[i], expected[i], 1e-6);
  }
  ExpectDigest(0x0e379a33c13c6d67);
}

// The first two have gpt-oss's sizes, which end within a span.
constexpr FfnShape kBiasedOrClampedShapes[] = {
    {DType::kMXFP4, DType::kMXFP4, DType::kMXFP4, 2880, 32, FfnActivation::kClampedSilu, 1.702F, 1,
     true},
    {DType::kMXFP4, DType::kMXFP4, DType::kMXFP4, 32, 2880, FfnActivation::kClampedSilu, 1.702F,
     0.5F, true},
    {DType::kF32, DType::kBF16, DType::kF16, 43, 27, FfnActivation::kClampedSilu, 0.5F, 0.1F},
    {DType::kQ8_0, DType::kF32, DType::kF32, 64, 37, FfnActivation::kSilu, 1, 0, true},
};

TEST_F(ProductsTest, BiasedAndClampedFfnsAgreeWithDoubles) {
  for (const FfnShape& shape : kBiasedOrClampedShapes) {
    // With this seed, no hidden value is so near a tie that doubles quantize it otherwise.
    const ExpertCase expert(shape, 2);
    const std::vector<float> x = RandomFloats(51 * shape.width, 8);
    const std::vector<float> out =
        OnEveryDevice([&](Device& device) { return expert.RunInPlace(device, x); });
    const std::vector<double> row(x.begin(), x.begin() + shape.width);
    const std::vector<double> gates = ExactProduct(expert.gate, row);
    std::vector<double> hidden = ExactProduct(expert.up, row);
    for (int i = 0; i < shape.hidden; ++i) {
      double gate = gates[i] + expert.gate_bias[i];
      double up = hidden[i] + expert.up_bias[i];
      if (shape.activation == FfnActivation::kClampedSilu) {
        gate = std::min<double>(gate, shape.limit);
        up = std::clamp<double>(up, -shape.limit, shape.limit) + 1;
      }
      hidden[i] = gate / (1 + std::exp(-shape.alpha * gate)) * up;
    }
    const std::vector<double> expected = ExactProduct(expert.down, hidden);
    for (int i = 0; i < shape.width; ++i)
      EXPECT_NEAR(out[i], expected[i] + expert.down_bias[i], 1e-6);
  }
  ExpectDigest(0x0ed79e38073db675);
}

// The gates of several panels wait in one buffer, which fewer tokens divide into more parts.
TEST_F(ProductsTest, AWideFfnHasTheSameBitsForEveryCountOfTokens) {
  const FfnShape shape = {
      DType::kQ4_0, DType::kQ8_0, DType::kQ8_0, 32, 99 * 32, FfnActivation::kSilu, 1, 0, true};
  const ExpertCase expert(shape, 1);
  const std::vector<float> x = RandomFloats(97 * shape.width, 8);
  const std::vector<float> all =
      OnEveryDevice([&](Device& device) { return expert.RunInPlace(device, x); });
  for (const int rows : {1, 2, 3, 5, 7, 8, 9, 16, 31, 47, 48, 49, 95, 96}) {
    const std::vector<float> some = OnEveryDevice([&](Device& device) {
      return expert.RunInPlace(device, {x.begin(), x.begin() + rows * shape.width});
    });
    EXPECT_TRUE(std::equal(some.begin(), some.end(), all.begin())) << rows;
  }
}

TEST_F(ProductsTest, ClampingHidesNoInfinity) {
  constexpr DType kType = DType::kF32;
  const FfnShape shape = {kType, kType, kType, 5, 19, FfnActivation::kClampedSilu, 1, 7, true};
  for (const float odd : {kInfinity, -kInfinity, kNan}) {
    for (const bool in_gate : {false, true}) {
      ExpertCase expert(shape, 1);
      (in_gate ? expert.gate_bias : expert.up_bias)[17] = odd;
      const std::vector<float> out = OnEveryDevice(
          [&](Device& device) { return expert.RunInPlace(device, RandomFloats(shape.width, 1)); });
      EXPECT_TRUE(std::isnan(out[0])) << odd << " " << in_gate;
    }
  }
}

TEST(FfnShape, BiasesFollowTheMatrices) {
  FfnShape shape = {DType::kF32, DType::kF32, DType::kF32, 16, 17};
  const size_t matrices = shape.slot_bytes();
  shape.biased = true;
  EXPECT_EQ(shape.gate_bias_offset(), matrices);
  EXPECT_EQ(shape.up_bias_offset(), matrices + 128);
  EXPECT_EQ(shape.down_bias_offset(), matrices + 256);
  EXPECT_EQ(shape.slot_bytes(), matrices + 320);
}

TEST_F(ProductsTest, ExpertsAreFfnsRoundedToBf16) {
  constexpr int kTopK = 3;
  std::vector<FfnShape> shapes(std::begin(kFfnShapes), std::end(kFfnShapes));
  shapes.insert(shapes.end(), std::begin(kBiasedOrClampedShapes), std::end(kBiasedOrClampedShapes));
  for (const FfnShape& shape : shapes) {
    // Every row goes to expert 0, expert 1 is elsewhere, and few go to the others.
    const std::vector<ExpertCase> experts = {{shape, 0}, {shape, 1}, {shape, 2}, {shape, 3}};
    for (int rows : {0, 1, 50}) {
      std::vector<int32_t> routes;
      for (int row = 0; row < rows; ++row)
        routes.insert(routes.end(), {row % 7 == 0 ? 3 : 1, 0, row == 9 ? 2 : -1});
      std::vector<float> x = RandomFloats(rows * shape.width, 9);
      if (rows > 20) x[20 * shape.width] = kNan;

      const std::vector<float> result = OnEveryDevice([&](Device& device) {
        const std::vector<Guarded<std::byte>> memory = {
            experts[0].Load(device), experts[2].Load(device), experts[3].Load(device)};
        const std::byte* const slots[] = {memory[0].data(), nullptr, memory[1].data(),
                                          memory[2].data()};
        const Guarded<std::byte> input(rows *
                                       ActivationRowBytes(shape.input_format(), shape.width));
        device.Quantize(View::Dense(x.data(), rows, 1, shape.width), shape.input_format(),
                        input.span());
        const Guarded<uint16_t> out(
            std::vector<uint16_t>(routes.size() * shape.width, FloatToBf16(7)));
        const Guarded<std::byte> workspace(
            FfnWorkspaceBytes(shape, rows, 4, kTopK, device.info().threads));
        {
          const NoAllocations none;
          device.Experts({shape,
                          {slots, 4},
                          rows,
                          kTopK,
                          input.span(),
                          {routes.data(), routes.size()},
                          out.span()},
                         workspace.span());
        }
        std::vector<float> widened;
        for (uint16_t bits : out.values()) widened.push_back(Bf16ToFloat(bits));
        return widened;
      });

      std::vector<float> expected(result.size(), 7);
      for (int expert : {0, 2, 3}) {
        const std::vector<float> dense = experts[expert].RunInPlace(*devices_.back(), x);
        for (size_t i = 0; i < expected.size(); ++i) {
          if (routes[i / shape.width] != expert) continue;
          expected[i] = Bf16ToFloat(
              FloatToBf16(dense[i / shape.width / kTopK * shape.width + i % shape.width]));
        }
      }
      EXPECT_TRUE(SameBits(result, expected));
      EXPECT_EQ(std::count_if(result.begin(), result.end(), [](float v) { return std::isnan(v); }),
                rows > 20 ? shape.width : 0);
    }
  }
}

}  // namespace
}  // namespace shoal
