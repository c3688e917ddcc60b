#include <cmath>
#include <filesystem>
#include <fstream>
#include <iostream>
#include <map>

#include "absl/strings/match.h"
#include "absl/strings/str_replace.h"
#include "common/file.h"
#include "gtest/gtest.h"
#include "model/formats/file_checks.h"
#include "model/formats/json_file.h"
#include "model/layers/tower_ends.h"
#include "model/layers/tower_layers.h"
#include "model/pictures/decode.h"
#include "model/tower_choice.h"
#include "nlohmann/json.hpp"
#include "tests/model/vision_models.h"
#include "tests/support/family_models.h"
#include "tests/support/gguf_writer.h"
#include "tests/support/local_model.h"
#include "tests/support/status_matchers.h"
#include "tests/support/temp_dir.h"

namespace shoal {
namespace {

namespace fs = std::filesystem;
using testing::HasSubstr;

constexpr double kTolerance = 0.01;

double ErrorOf(const ModelSpec& spec, const VisionGolden& expected) {
  const auto logits = ComputeLogits(spec, expected.golden.tokens, {.pictures = expected.pictures});
  EXPECT_OK(logits);
  return logits.ok() ? RelativeError(expected.golden, *logits) : std::nan("");
}

// Replaces each module of this kind with one whose spec `edit` has changed. False if it changes
// none.
template <typename M>
bool EditTower(TowerSpec& tower, auto edit) {
  bool changed = false;
  const auto replace = [&]<typename Held>(std::shared_ptr<const Held>& held) {
    const auto* own = dynamic_cast<const M*>(held.get());
    if (own == nullptr) return;
    auto spec = own->spec();
    if (!edit(spec)) return;
    const std::shared_ptr<const Module> made = std::make_shared<M>(spec);
    std::ranges::replace(tower.modules, std::shared_ptr<const Module>(held), made);
    held = std::dynamic_pointer_cast<const Held>(made);
    changed = true;
  };
  for (TowerLayer& layer : tower.layers) {
    replace(layer.attention);
    replace(layer.ffn);
  }
  replace(tower.projector);
  return changed;
}

std::map<std::string, ModelSpec> WithPlantedErrors(const ModelSpec& right) {
  std::map<std::string, ModelSpec> wrong;
  const auto plant = [&](const char* mistake, auto change) {
    ModelSpec spec = right;
    TowerSpec tower = *right.tower;
    if (!change(spec, tower)) return;
    spec.tower = std::make_shared<TowerSpec>(tower);
    wrong[mistake] = spec;
  };
  const auto clear = [](auto& value) {
    return std::exchange(value, {}) != std::decay_t<decltype(value)>();
  };
  plant("one axis", [&](ModelSpec& spec, TowerSpec&) { return clear(spec.rope.axes); });
  plant("one way", [&](ModelSpec&, TowerSpec& tower) { return clear(tower.two_way); });
  plant("two ways in every layer", [&](ModelSpec&, TowerSpec& tower) {
    return std::exchange(tower.two_way, TwoWay::kAll) == TwoWay::kWindowed;
  });
  plant("no positions", [&](ModelSpec&, TowerSpec& tower) { return clear(tower.positions.kind); });
  plant("no RoPE", [&](ModelSpec&, TowerSpec& tower) { return clear(tower.rope.frequencies); });
  plant("channels in another order",
        [&](ModelSpec&, TowerSpec& tower) { return clear(tower.patch.channels_last); });
  plant("no mean", [&](ModelSpec&, TowerSpec& tower) { return clear(tower.patch.mean); });
  plant("no DeepStack", [&](ModelSpec& spec, TowerSpec& tower) {
    return tower.deepstack > 0 && clear(spec.layers[1].after);
  });
  plant("no windows", [&](ModelSpec&, TowerSpec& tower) {
    return EditTower<TowerAttention>(tower, [&](auto& one) { return clear(one.windowed); });
  });
  plant("no norm of values", [&](ModelSpec&, TowerSpec& tower) {
    return EditTower<TowerAttention>(tower, [&](auto& one) { return clear(one.value_norm.kind); });
  });
  plant("no bounds", [&](ModelSpec&, TowerSpec& tower) {
    return EditTower<TowerFfn>(tower, [&](auto& one) { return clear(one.up.bounds); });
  });
  plant("no center", [&](ModelSpec&, TowerSpec& tower) {
    return EditTower<Projector>(tower, [&](auto& one) { return clear(one.center); });
  });
  return wrong;
}

class EachTower : public testing::TestWithParam<const char*> {};

INSTANTIATE_TEST_SUITE_P(Vision, EachTower, testing::ValuesIn(kVisionModels), kNameByModel);

TEST_P(EachTower, AgreesWithTransformersUnlessAnErrorIsPlanted) {
  ASSERT_OK_AND_ASSIGN(const ModelSpec spec, OpenVisionModel(GetParam()));
  ASSERT_OK_AND_ASSIGN(const VisionGolden expected, ReadVisionGolden(GetParam(), spec));
  const double error = ErrorOf(spec, expected);
  std::cout << "transformers: " << 100 * error << "%\n";
  EXPECT_LT(error, kTolerance);
  for (const auto& [mistake, wrong] : WithPlantedErrors(spec))
    EXPECT_GT(ErrorOf(wrong, expected), kTolerance) << mistake;
}

TEST_P(EachTower, GivesTheSameBitsWhateverTheKernelsThreadsAndChunks) {
  ASSERT_OK_AND_ASSIGN(const ModelSpec spec, OpenVisionModel(GetParam()));
  ASSERT_OK_AND_ASSIGN(const VisionGolden prompt, ReadVisionGolden(GetParam(), spec));
  const std::vector<int32_t>& tokens = prompt.golden.tokens;
  ASSERT_OK_AND_ASSIGN(
      const auto whole,
      ComputeLogits(spec, tokens, {.kernels = "reference", .pictures = prompt.pictures}));
  ASSERT_OK_AND_ASSIGN(
      const auto cut,
      ComputeLogits(spec, tokens,
                    {.threads = 2, .chunk = 13, .pictures = prompt.pictures, .tower_units = 7}));
  EXPECT_TRUE(whole == cut);
}

TEST(Vision, GgufFilesAgreeWithLlamaCppAndTransformers) {
  for (const std::string name : kVisionModels) {
    SCOPED_TRACE(name);
    ASSERT_OK_AND_ASSIGN(const ModelSpec spec, OpenVisionModel(name, /*gguf=*/true));
    ASSERT_OK_AND_ASSIGN(const VisionGolden expected, ReadVisionGolden(name, spec));
    ASSERT_OK_AND_ASSIGN(const Golden theirs, ReadGolden(VisionPath(name) + "/llama_cpp.bin"));
    ASSERT_OK_AND_ASSIGN(const PlacedPicture sized,
                         ReadPicture(VisionPath(name) + "/sized.png", spec.tower->sizing));
    ASSERT_OK_AND_ASSIGN(const auto ours, EncodePicture(spec, {.pictures = {sized}}));
    ASSERT_EQ(ours.size(), theirs.values.size());
    const double logits = ErrorOf(spec, expected);
    std::cout << name << ": llama.cpp " << 100 * RelativeError(theirs, ours) << "%, transformers "
              << 100 * logits << "%\n";
    EXPECT_LT(RelativeError(theirs, ours), kTolerance);
    EXPECT_LT(logits, kTolerance);
  }
}

TEST(Vision, SizesAreThoseOfTheProcessorsAtTheirRealSettings) {
  const PictureSizing sizings[] = {{PictureSizing::Fit::kNearest, 28, 16384, 3136, 12845056},
                                   {PictureSizing::Fit::kNearest, 32, 16384, 65536, 16777216},
                                   {PictureSizing::Fit::kFill, 48, 280}};
  std::ifstream lines(VisionPath("sizes.txt"));
  int count = 0;
  for (int width = 0, height = 0; lines >> width >> height; ++count) {
    for (const PictureSizing& sizing : sizings) {
      TokenGrid expected;
      lines >> expected.rows >> expected.columns;
      EXPECT_EQ(sizing.GridFor(width, height), expected) << width << "x" << height;
    }
  }
  EXPECT_GT(count, 300);
}

TEST(Vision, AnyShapeFitsTheLimit) {
  for (const auto fit : {PictureSizing::Fit::kNearest, PictureSizing::Fit::kFill}) {
    for (const int most : {1, 7, 280}) {
      for (const PixelSize size : {PixelSize{1, 65535}, {65535, 1}, {1, 1}, {999, 13}, {33, 31}}) {
        const PictureSizing sizing{fit, 32, most, most * 1024, most * 1024};
        EXPECT_THAT(sizing.GridFor(size.width, size.height).tokens(),
                    testing::AllOf(testing::Ge(1), testing::Le(most)));
      }
    }
  }
}

TEST(Vision, ResizingGivesTheProcessorsBytes) {
  constexpr PixelSize kSize = {32, 160};
  ASSERT_OK_AND_ASSIGN(const std::string wide, ReadFile(VisionPath("wide.png")));
  for (const auto& [name, filter] : {std::pair("bilinear.png", ResizeFilter::kBilinear),
                                     {"bicubic.png", ResizeFilter::kBicubic}}) {
    ASSERT_OK_AND_ASSIGN(const std::string theirs, ReadFile(VisionPath(name)));
    EXPECT_TRUE(DecodePicture(wide, kSize, filter).value() ==
                DecodePicture(theirs, kSize, filter).value())
        << name;
  }
}

class ChoosingATower : public testing::Test {
 protected:
  std::string Copy(const std::string& from, const std::string& name) {
    fs::copy_file(VisionPath(from), dir_.Path(name));
    return dir_.Path(name);
  }
  static absl::StatusOr<ModelSpec> Open(const std::string& path, const TowerRequest& request = {},
                                        bool from_hub = false) {
    return LoadSpecWithTower(OpenCheckpoint(path).value(), {}, request,
                             {VisionFilesBeside(path), from_hub});
  }
  // A copy of an mmproj file, which `edit` changes.
  std::string Rewrite(const std::string& from, const std::string& name,
                      const std::function<void(GgufContents&)>& edit) {
    const Checkpoint checkpoint = OpenCheckpoint(VisionPath(from)).value();
    const std::string file = ReadFile(VisionPath(from)).value();
    GgufContents contents{checkpoint.metadata.entries()};
    for (const auto& [tensor, info] : checkpoint.tensors) {
      const auto bytes =
          std::as_bytes(std::span(file)).subspan(info.offset, TensorBytes(tensor, info).value());
      contents.tensors[tensor] = {info.shape, info.type, {bytes.begin(), bytes.end()}};
    }
    edit(contents);
    EXPECT_OK(WriteGguf(contents, dir_.Path(name)));
    return dir_.Path(name);
  }

  const TempDir dir_;
};

TEST_F(ChoosingATower, PassesOverThoseOfOtherModels) {
  const std::string model = Copy("qwen35/model.gguf", "m.gguf");
  const std::string other = Copy("gemma3/mmproj.gguf", "mmproj-a-F16.gguf");
  EXPECT_THAT(Open(model)->unused_tower, HasSubstr("'gemma3' does not go with this model"));
  EXPECT_THAT(Open(model, {.mmproj = other}).status().message(), HasSubstr("mmproj-a-F16.gguf"));
  const auto named = [](const char* name) {
    return [name](GgufContents& file) { file.keys["general.name"] = std::string(name); };
  };
  const std::string tuned = Rewrite("qwen35/mmproj.gguf", "mmproj-b.gguf", named("tuned"));
  EXPECT_THAT(Open(model)->unused_tower, HasSubstr("mmproj-b.gguf is the tower of 'tuned'"));
  EXPECT_EQ(Open(model, {}, /*from_hub=*/true)->vision_file.path, tuned);
  Rewrite("qwen35/mmproj.gguf", "mmproj-c.gguf", named("tuned again"));
  EXPECT_THAT(Open(model, {}, /*from_hub=*/true)->unused_tower,
              HasSubstr("name one with --mmproj"));
  const std::string own = Rewrite("qwen35/mmproj.gguf", "m.mmproj-Q8_0.gguf", named("Qwen 35"));
  EXPECT_EQ(Open(model)->vision_file.path, own);
  EXPECT_EQ(Open(model, {.wanted = false})->tower, nullptr);
}

TEST_F(ChoosingATower, TakesAnotherModelsOfTheSameWidthOnlyWhenAsked) {
  const std::string model = Copy("qwen3vl-moe/model.gguf", "moe.gguf");
  const std::string tower = Copy("qwen3vl/mmproj.gguf", "mmproj.gguf");
  EXPECT_THAT(Open(model)->unused_tower, HasSubstr("is the tower of 'qwen3vl'"));
  EXPECT_NE(Open(model, {.mmproj = tower})->tower, nullptr);
  EXPECT_THAT(Open(Copy("qwen35/model.gguf", "next.gguf"), {.mmproj = tower}),
              FailsWith("DeepStack"));
  EXPECT_THAT(Open(model, {.mmproj = VisionPath("qwen35/mmproj.gguf")}), FailsWith("DeepStack"));
}

TEST_F(ChoosingATower, RefusesATensorThatItWouldNotUse) {
  const std::string model = Copy("gemma3/model.gguf", "m.gguf");
  Rewrite("gemma3/mmproj.gguf", "mmproj.gguf", [](GgufContents& file) {
    file.tensors["v.pre_ln.weight"] = file.tensors["v.post_ln.weight"];
  });
  EXPECT_THAT(Open(model)->unused_tower, HasSubstr("v.pre_ln.weight' is unexpected"));
}

TEST_F(ChoosingATower, ReadsEarlyFilesWhoseFfnNamesAreSwapped) {
  for (const std::string name : {"gemma3", "qwen25vl"}) {
    const std::string model = Copy(name + "/model.gguf", name + ".gguf");
    const std::string early =
        Rewrite(name + "/mmproj.gguf", name + "-early.gguf", [](GgufContents& file) {
          for (auto& [tensor, contents] : file.tensors) {
            if (absl::StrContains(tensor, "ffn_up"))
              std::swap(contents, file.tensors.at(absl::StrReplaceAll(tensor, {{"up", "down"}})));
          }
        });
    ASSERT_OK_AND_ASSIGN(
        const ModelSpec spec,
        Open(model, {.mmproj = early, .picture_tokens = name == "gemma3" ? 0 : 90}));
    EXPECT_LT(ErrorOf(spec, ReadVisionGolden(name, spec).value()), kTolerance) << name;
  }
}

TEST_F(ChoosingATower, ReadsQwen25VlAsItIsPublished) {
  for (const char* file : {"model.safetensors", "preprocessor_config.json"})
    Copy(std::string("qwen25vl/") + file, file);
  nlohmann::json config = ReadJsonFile(VisionPath("qwen25vl/config.json")).value();
  config.update(nlohmann::json(config["text_config"]));
  for (const char* key : {"text_config", "rope_parameters", "layer_types"}) config.erase(key);
  config.update(R"({"model_type": "qwen2_5_vl", "rope_theta": 100, "sliding_window": 32768,
                    "rope_scaling": {"type": "mrope", "mrope_section": [2, 3, 3]}})"_json);
  config["vision_config"].erase("patch_size");  // The 32B model leaves out what is the default.
  std::ofstream(dir_.Path("config.json")) << config;
  std::ofstream(dir_.Path("processor_config.json")) << "{}";
  ASSERT_OK_AND_ASSIGN(const ModelSpec spec, Open(dir_.Path("")));
  ASSERT_NE(spec.tower, nullptr) << spec.unused_tower;
  EXPECT_LT(ErrorOf(spec, ReadVisionGolden("qwen25vl", spec).value()), kTolerance);
}

}  // namespace

}  // namespace shoal
