#include <algorithm>
#include <filesystem>
#include <iostream>

#include "kernels/quant/row_codec.h"
#include "model/hub/locate.h"
#include "tests/model/gguf_variants.h"
#include "tests/model/golden.h"
#include "tests/model/model_files.h"
#include "tests/model/planted_errors.h"
#include "tests/support/edit_spec.h"
#include "tests/support/family_models.h"
#include "tests/support/local_model.h"
#include "tests/support/status_matchers.h"
#include "tests/support/temp_dir.h"

namespace shoal {
namespace {

constexpr double kTolerance = 0.01;

double ErrorOf(const ModelSpec& spec, const Golden& golden, const LocalModelOptions& options = {}) {
  const absl::StatusOr<std::vector<float>> logits = ComputeLogits(spec, golden.tokens, options);
  EXPECT_OK(logits);
  return logits.ok() ? RelativeError(golden, *logits) : std::nan("");
}

// Rounding tips near-ties between experts, which would swamp its other effects.
ModelSpec WithAllExperts(ModelSpec synthetic) {
  EditModules<Moe>(synthetic, [](MoeSpec& moe) {
    moe.routing.top_k = 16;
    moe.routing.groups_used = moe.routing.groups;
  });
  return synthetic;
}

// Agreement means little unless a planted error breaks it.
void ExpectOnlyTheRightModelAgrees(const std::string& name, const ModelSpec& spec,
                                   const Golden& golden) {
  SCOPED_TRACE(name);
  const double error = ErrorOf(spec, golden);
  std::cout << name << ": " << 100 * error << "%\n";
  EXPECT_LT(error, kTolerance);
  for (const auto& [mistake, wrong] : WithPlantedErrors(spec)) {
    EXPECT_GT(ErrorOf(wrong, golden), kTolerance) << mistake;
  }
}

absl::StatusOr<ModelSpec> WriteAndOpen(const absl::StatusOr<GgufContents>& contents,
                                       const std::string& path, int parts = 1) {
  SHOAL_RETURN_IF_ERROR(contents.status());
  SHOAL_RETURN_IF_ERROR(WriteGguf(*contents, path, parts));
  return OpenSpec(GgufPartPath(path, parts - 1, parts));
}

std::vector<int32_t> SomeTokens() {
  std::vector<int32_t> tokens(40);
  for (int i = 0; i < tokens.size(); ++i) tokens[i] = (i * i * 7 + 3 * i) % 256;
  return tokens;
}

TEST(Logits, AgreeWithTransformers) {
  int models = 0;
  for (const auto& folder : std::filesystem::directory_iterator("tests/golden/transformers")) {
    const absl::StatusOr<ModelSpec> spec = OpenSpec(folder.path());
    EXPECT_OK(spec);
    if (!spec.ok()) continue;
    ASSERT_OK_AND_ASSIGN(const Golden golden, ReadGolden(folder.path() / "logits.bin"));
    ExpectOnlyTheRightModelAgrees(folder.path().filename(), *spec, golden);
    ++models;
  }
  EXPECT_EQ(models, 36);
}

TEST(Logits, AgreeWithLlamaCpp) {
  const TempDir dir;
  for (const GgufVariant& variant : GgufVariants()) {
    ASSERT_OK_AND_ASSIGN(const ModelSpec spec,
                         WriteAndOpen(variant.Build(), dir.Path("m.gguf"), /*parts=*/3));
    ASSERT_OK_AND_ASSIGN(const Golden golden,
                         ReadGolden("tests/golden/llama_cpp/" + variant.name + ".bin"));
    ExpectOnlyTheRightModelAgrees(variant.name, spec, golden);
  }
}

TEST(Logits, AgreeWithLlamaCppAndTransformersOnTheConvertersFiles) {
  for (const std::string name : kConvertedModels) {
    const absl::StatusOr<ModelSpec> spec = OpenSpec(ConvertedFile(name));
    EXPECT_OK(spec);
    if (!spec.ok()) continue;
    ASSERT_OK_AND_ASSIGN(const Golden original, ReadGolden(GoldenFolder(name) + "/logits.bin"));
    EXPECT_LT(ErrorOf(*spec, original), kTolerance) << name;
    ASSERT_OK_AND_ASSIGN(const Golden golden, ReadGolden(ConvertedFile(name, ".bin")));
    ExpectOnlyTheRightModelAgrees(name, *spec, golden);
  }
}

// Eight bits add about 0.5% for each matrix passed.
TEST(Logits, StayCloseWithQ8CacheOrWeights) {
  const TempDir dir;
  for (const GgufVariant& variant : GgufVariants()) {
    SCOPED_TRACE(variant.name);
    ASSERT_OK_AND_ASSIGN(const ModelSpec floats, WriteAndOpen(variant.Build(), dir.Path("m.gguf")));
    ASSERT_OK_AND_ASSIGN(const ModelSpec quantized,
                         OpenSpec(dir.Path("m.gguf"), {.quantize_q8_0 = true}));
    Golden exact{.tokens = SomeTokens(), .columns = floats.vocab};
    ASSERT_OK_AND_ASSIGN(exact.values, ComputeLogits(WithAllExperts(floats), exact.tokens));
    const double cache_error = ErrorOf(WithAllExperts(floats), exact, {.kv_type = KvType::kQ8_0});
    const double weight_error = ErrorOf(WithAllExperts(quantized), exact);
    std::cout << variant.name << ": cache " << 100 * cache_error << "%, weights "
              << 100 * weight_error << "%\n";
    EXPECT_GT(cache_error, 0);
    EXPECT_LT(cache_error, 0.02);
    EXPECT_GT(weight_error, 0);
    EXPECT_LT(weight_error, 0.05);
  }
}

TEST(Logits, QuantizedFilesStayCloseToTheirDecodedWeights) {
  const TempDir dir;
  for (GgufVariant& variant : GgufVariants()) {
    SCOPED_TRACE(variant.name);
    variant.model.type = DType::kQ5_K;
    variant.model.expert_type = DType::kQ2_K;
    ASSERT_OK_AND_ASSIGN(GgufContents model, variant.Build());
    ASSERT_OK_AND_ASSIGN(const ModelSpec quantized, WriteAndOpen(model, dir.Path("q.gguf")));
    for (auto& [name, tensor] : model.tensors) {
      const DTypeInfo& info = InfoOf(tensor.type);
      std::vector<float> values(tensor.bytes.size() / info.block_bytes * info.block_values);
      DecodeRow(tensor.type, tensor.bytes.data(), values);
      const auto bytes = std::as_bytes(std::span(values));
      tensor = {tensor.shape, DType::kF32, {bytes.begin(), bytes.end()}};
    }
    ASSERT_OK_AND_ASSIGN(const ModelSpec decoded, WriteAndOpen(model, dir.Path("f.gguf")));
    Golden exact{.tokens = SomeTokens(), .columns = decoded.vocab};
    ASSERT_OK_AND_ASSIGN(exact.values, ComputeLogits(WithAllExperts(decoded), exact.tokens));
    EXPECT_LT(ErrorOf(WithAllExperts(quantized), exact), 0.05);
  }
}

TEST(Logits, AreTheSameBitsWhateverTheThreadsAndChunks) {
  const TempDir dir;
  for (GgufVariant& variant : GgufVariants()) {
    SCOPED_TRACE(variant.name);
    variant.model.type = DType::kQ4_K;
    ASSERT_OK_AND_ASSIGN(const ModelSpec spec, WriteAndOpen(variant.Build(), dir.Path("m.gguf")));
    for (const KvType kv_type : {KvType::kF16, KvType::kQ8_0}) {
      ASSERT_OK_AND_ASSIGN(const auto whole,
                           ComputeLogits(spec, SomeTokens(), {.threads = 1, .kv_type = kv_type}));
      ASSERT_OK_AND_ASSIGN(
          const auto chunked,
          ComputeLogits(spec, SomeTokens(), {.threads = 2, .kv_type = kv_type, .chunk = 13}));
      EXPECT_TRUE(whole == chunked);
    }
  }
}

TEST(Logits, AreTheSameFromOllamasLayoutOfQwen35) {
  const TempDir dir;
  ASSERT_OK_AND_ASSIGN(GgufContents model, BuildSyntheticModel({.architecture = "qwen35"}));
  ASSERT_OK_AND_ASSIGN(const ModelSpec usual, WriteAndOpen(model, dir.Path("usual.gguf")));
  model.keys["qwen35.attention.head_count_kv"] = std::vector<int64_t>{0, 2, 0, 2};
  model.keys["qwen35.ssm.v_head_reordered"] = model.keys["qwen35.rope.mrope_interleaved"] = true;
  model.keys["qwen35.vision.block_count"] = model.keys["qwen35.image_token_id"] = int64_t{1};
  for (const std::string name : {"blk.0.ssm_dt", "blk.2.ssm_dt"}) {
    model.tensors[name] = model.tensors.extract(name + ".bias").mapped();
  }
  model.tensors["v.blk.0.norm1.weight"] = model.tensors["mtp.norm.weight"] =
      model.tensors.at("output_norm.weight");
  ASSERT_OK_AND_ASSIGN(const ModelSpec ollama, WriteAndOpen(model, dir.Path("ollama.gguf")));
  ASSERT_OK_AND_ASSIGN(const auto expected, ComputeLogits(usual, SomeTokens()));
  ASSERT_OK_AND_ASSIGN(const auto actual, ComputeLogits(ollama, SomeTokens()));
  EXPECT_TRUE(actual == expected);
}

TEST(Logits, LayerWithoutFfnKeepsItsAttention) {
  const TempDir dir;
  ASSERT_OK_AND_ASSIGN(GgufContents model,
                       BuildSyntheticModel({.architecture = "deci", .layers = 1}));
  ASSERT_OK_AND_ASSIGN(const ModelSpec whole, WriteAndOpen(model, dir.Path("whole.gguf")));
  model.keys["deci.block_count"] = 2;
  model.keys["deci.attention.head_count"] = std::vector<int64_t>{4, 0};
  model.keys["deci.attention.head_count_kv"] = std::vector<int64_t>{2, 0};
  model.keys["deci.feed_forward_length"] = std::vector<int64_t>{0, 512};
  for (const std::string name :
       {"ffn_norm.weight", "ffn_gate.weight", "ffn_up.weight", "ffn_down.weight"}) {
    model.tensors["blk.1." + name] = model.tensors.extract("blk.0." + name).mapped();
  }
  ASSERT_OK_AND_ASSIGN(const ModelSpec halves, WriteAndOpen(model, dir.Path("halves.gguf")));
  ASSERT_OK_AND_ASSIGN(const auto expected, ComputeLogits(whole, SomeTokens()));
  ASSERT_OK_AND_ASSIGN(const auto actual, ComputeLogits(halves, SomeTokens()));
  EXPECT_TRUE(actual == expected);
}

TEST(Logits, TrainedModelAgreesWithTransformers) {
  const absl::StatusOr<std::string> path =
      LocateModel("hf:ibm-granite/granite-3.1-1b-a400m-instruct", nullptr);
  if (absl::IsUnavailable(path.status()) || absl::IsPermissionDenied(path.status()) ||
      absl::IsNotFound(path.status())) {
    GTEST_SKIP() << "the model cannot be downloaded: " << path.status();
  }
  ASSERT_OK(path);
  ASSERT_OK_AND_ASSIGN(const ModelSpec spec, OpenSpec(*path));
  ASSERT_OK_AND_ASSIGN(const Golden golden, ReadGolden("tests/golden/granite.bin"));
  ASSERT_OK_AND_ASSIGN(const auto logits, ComputeLogits(spec, golden.tokens, {.threads = 2}));
  const double divergence = MeanDivergence(golden, logits);
  std::cout << "mean KL divergence: " << divergence << '\n';
  EXPECT_LT(divergence, 0.001);
}

}  // namespace
}  // namespace shoal
