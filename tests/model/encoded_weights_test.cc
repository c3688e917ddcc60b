// Weights that loading converts, against what their makers' libraries decode them to. See
// tests/golden/make_encoded_goldens.py.

#include <cmath>
#include <iostream>
#include <ranges>

#include "kernels/quant/row_codec.h"
#include "model/families/tensor_finder.h"
#include "model/memory/footprint.h"
#include "tests/model/golden.h"
#include "tests/model/model_files.h"
#include "tests/support/local_model.h"
#include "tests/support/local_weights.h"
#include "tests/support/status_matchers.h"
#include "worker/weights/tensor_conversion.h"

namespace shoal {
namespace {

using testing::HasSubstr;

constexpr char kFolder[] = "tests/golden/encoded/";

// The values that a device would hold.
std::vector<float> Held(const Checkpoint& checkpoint, const TensorRef& tensor) {
  const auto source =
      OpenLocalWeights({.path = checkpoint.path, .files = checkpoint.files}).value();
  std::vector<std::byte> stored(FileBytes(tensor, tensor.rows));
  std::vector<std::byte> converted(tensor.rows * FileRowBytes(tensor.type, tensor.cols));
  std::vector<float> values(tensor.rows * tensor.cols);
  std::vector<float> room(ReadBufferOf(tensor).floats / sizeof(float) + tensor.cols);
  EXPECT_OK(ReadStoredRows(*source, tensor, 0, tensor.rows, stored));
  ConvertRows(tensor, tensor.rows, stored.data(), room.data(), converted.data());
  DecodeRow(tensor.type, converted.data(), values);
  return values;
}

double RmsError(const std::vector<float>& actual, const std::vector<float>& expected) {
  double error = 0;
  double size = 0;
  for (size_t i = 0; i < expected.size(); ++i) {
    error += std::pow(actual[i] - expected[i], 2);
    size += std::pow(expected[i], 2);
  }
  return std::sqrt(error / size);
}

TEST(EncodedWeights, AreHeldWithTheErrorThatThePlanStates) {
  struct Case {
    const char* file;
    std::string name;
    DType type;
    double error;
    const char* note;
  };
  using enum DType;
  for (const Case& c : {Case{"matrices", "fp8", kQ8_0, 0.007, "under 0.7%"},
                        {"matrices", "fp8-powers", kQ8_0, 0.007, "under 0.7%"},
                        {"matrices", "nvfp4", kFP4_K, 0.001, "under 0.1%"},
                        {"matrices", "nvfp4-optimizer", kFP4_K, 0.001, "under 0.1%"},
                        {"matrices", "nvfp4-short", kQ8_0, 0.007, "under 0.7%"},
                        {"matrices", "int4", kQ4_0, 0.0005, "under 0.05%"},
                        {"matrices.gguf", "NVFP4", kFP4_K, 0.001, "under 0.1%"},
                        {"matrices.gguf", "F8_E4M3", kQ8_0, 0.007, "under 0.7%"},
                        {"matrices.gguf", "Q1_0", kQ2_B, 0, "exactly"},
                        {"matrices.gguf", "Q2_0", kQ2_B, 0, "exactly"},
                        {"matrices.gguf", "TQ1_0", kQ2_B, 0, "exactly"},
                        {"matrices.gguf", "TQ2_0", kQ2_B, 0, "exactly"}}) {
    SCOPED_TRACE(c.name);
    ASSERT_OK_AND_ASSIGN(const Checkpoint checkpoint,
                         OpenCheckpoint(std::string(kFolder) + c.file));
    TensorFinder find(checkpoint, /*quantize=*/false);
    const std::vector<int64_t>& shape = checkpoint.tensors.at(c.name + ".expected").shape;
    const auto matrix = [&](const std::string& name) {
      return find.Matrix({name.c_str(), name.c_str()}, shape[0], shape[1]);
    };
    const TensorRef encoded = matrix(c.name + ".weight");
    const TensorRef expected = matrix(c.name + ".expected");
    ASSERT_OK(find.status());
    EXPECT_EQ(encoded.type, c.type);
    EXPECT_THAT(find.conversions(), testing::ElementsAre(HasSubstr(c.note)));
    const double error = RmsError(Held(checkpoint, encoded), Held(checkpoint, expected));
    std::cout << c.name << ": " << 100 * error << "%\n";
    EXPECT_LE(error, c.error);
    // Rows from within a block of scales.
    const int rest = encoded.rows - 3;
    EXPECT_TRUE(std::ranges::equal(Held(checkpoint, RowsOf(encoded, 3, rest)),
                                   Held(checkpoint, encoded) | std::views::drop(3 * encoded.cols)));
  }
}

// The tolerance is that of other models with eight-bit products.
TEST(EncodedWeights, GiveTheLogitsOfTheirDecodedValues) {
  for (const std::string name : {"mistral3", "kimi-k25", "minimax-m2"}) {
    ASSERT_OK_AND_ASSIGN(const ModelSpec spec, OpenSpec(kFolder + name));
    ASSERT_OK_AND_ASSIGN(const Golden golden, ReadGolden(kFolder + name + "/logits.bin"));
    ASSERT_OK_AND_ASSIGN(const auto logits, ComputeLogits(spec, golden.tokens));
    std::cout << name << ": " << 100 * RelativeError(golden, logits) << "%\n";
    EXPECT_LT(RelativeError(golden, logits), 0.05) << name;
    EXPECT_FALSE(spec.conversions.empty());
  }
}

// Latent attention cuts a matrix by heads, across its blocks, and transposes half of the parts.
TEST(EncodedWeights, KeepTheirScalesWhenCutAndTransposed) {
  constexpr double kFp8Rounding = 0.035;
  const Checkpoint plain = OpenCheckpoint(GoldenFolder("deepseek-v32")).value();
  const Checkpoint encoded = OpenCheckpoint(std::string(kFolder) + "deepseek-v32").value();
  const auto parameters = [](const Checkpoint& checkpoint) {
    return LoadSpec(checkpoint).value().layers[1].mixer->layout().parameters;
  };
  const std::vector<Parameter> expected = parameters(plain);
  const std::vector<Parameter> actual = parameters(encoded);
  ASSERT_EQ(actual.size(), expected.size());
  int transposed = 0;
  for (size_t i = 0; i < actual.size(); ++i) {
    if (!actual[i].tensor.scales) continue;
    transposed += actual[i].tensor.transposed ? 1 : 0;
    EXPECT_LT(RmsError(Held(encoded, actual[i].tensor), Held(plain, expected[i].tensor)),
              kFp8Rounding)
        << i;
  }
  EXPECT_EQ(transposed, 2);
}

TEST(EncodedWeights, AreRefusedWithoutScalesThatFit) {
  const std::string scales = "model.layers.0.self_attn.o_proj.weight_scale_inv";
  const Checkpoint right = OpenCheckpoint(std::string(kFolder) + "deepseek-v32").value();
  Checkpoint wrong = right;
  wrong.tensors.at(scales).shape = {3, 5};
  EXPECT_THAT(LoadSpec(wrong), FailsWith("does not have one scale for each block"));
  wrong.tensors.erase(scales);
  EXPECT_THAT(LoadSpec(wrong), FailsWith("o_proj.weight' has no scales"));

  wrong = OpenCheckpoint(std::string(kFolder) + "kimi-k25").value();
  for (const auto& [name, tensor] : decltype(wrong.tensors)(wrong.tensors)) {
    if (name.ends_with("_shape"))
      wrong.tensors[name.substr(0, name.size() - 5) + "zero_point"] = tensor;
  }
  EXPECT_THAT(LoadSpec(wrong), FailsWith("is unexpected"));
}

}  // namespace
}  // namespace shoal
