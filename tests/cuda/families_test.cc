// Whole models on a card, against transformers.

#include <algorithm>
#include <filesystem>
#include <iostream>

#include "tests/model/golden.h"
#include "tests/model/model_files.h"
#include "tests/model/vision_models.h"
#include "tests/support/family_models.h"
#include "tests/support/local_model.h"
#include "tests/support/status_matchers.h"

namespace shoal {
namespace {

class EachFamilyOnACard : public testing::TestWithParam<const char*> {};

INSTANTIATE_TEST_SUITE_P(Families, EachFamilyOnACard, testing::ValuesIn(kConvertedModels),
                         kNameByModel);
INSTANTIATE_TEST_SUITE_P(Folders, EachFamilyOnACard,
                         testing::Values("qwen35", "qwen35moe", "qwen3next", "qwen4", "gpt-oss",
                                         "mistral-window"),
                         kNameByModel);

TEST_P(EachFamilyOnACard, AgreesWithTransformersAndGivesTheSameBitsInAnyChunks) {
  const std::string file = ConvertedFile(GetParam());
  ASSERT_OK_AND_ASSIGN(const ModelSpec spec,
                       OpenSpec(std::filesystem::exists(file) ? file : GoldenFolder(GetParam())));
  ASSERT_OK_AND_ASSIGN(const Golden golden, ReadGolden(GoldenFolder(GetParam()) + "/logits.bin"));
  ASSERT_OK_AND_ASSIGN(const auto whole, ComputeLogits(spec, golden.tokens, {.device = "cuda:0"}));
  std::cout << 100 * RelativeError(golden, whole) << "%\n";
  EXPECT_LT(RelativeError(golden, whole), 0.01);
  for (const int chunk : {1, 13}) {
    const auto tokens =
        std::span(golden.tokens)
            .first(std::min<size_t>(chunk == 1 ? 44 : whole.size(), golden.tokens.size()));
    ASSERT_OK_AND_ASSIGN(const auto chunked,
                         ComputeLogits(spec, tokens, {.device = "cuda:0", .chunk = chunk}));
    EXPECT_TRUE(std::equal(chunked.begin(), chunked.end(), whole.begin())) << chunk;
  }
}

class EachTowerOnACard : public testing::TestWithParam<const char*> {};

// Between them they have every module and every kind of attention.
INSTANTIATE_TEST_SUITE_P(Vision, EachTowerOnACard,
                         testing::Values("qwen25vl", "qwen3vl", "gemma3", "gemma4-small", "gemma4",
                                         "gemma4-unified"),
                         kNameByModel);

TEST_P(EachTowerOnACard, AgreesWithTransformersAndGivesTheSameBitsInAnyChunks) {
  ASSERT_OK_AND_ASSIGN(const ModelSpec spec, OpenVisionModel(GetParam()));
  ASSERT_OK_AND_ASSIGN(VisionGolden prompt, ReadVisionGolden(GetParam(), spec));
  // The first picture is enough, since an emulated card is slow.
  prompt.pictures.resize(1);
  Golden& golden = prompt.golden;
  golden.tokens.resize(prompt.pictures[0].end() + 4);
  golden.values.resize(golden.tokens.size() * golden.columns);
  ASSERT_OK_AND_ASSIGN(
      const auto whole,
      ComputeLogits(spec, golden.tokens, {.device = "cuda:0", .pictures = prompt.pictures}));
  std::cout << 100 * RelativeError(golden, whole) << "%\n";
  EXPECT_LT(RelativeError(golden, whole), 0.01);
  ASSERT_OK_AND_ASSIGN(
      const auto cut,
      ComputeLogits(
          spec, golden.tokens,
          {.device = "cuda:0", .chunk = 37, .pictures = prompt.pictures, .tower_units = 23}));
  EXPECT_TRUE(whole == cut);
}

}  // namespace
}  // namespace shoal
