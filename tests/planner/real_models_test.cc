// Plans for models at their full size. See tests/golden/make_real_shapes.py.

#include <fstream>
#include <iostream>
#include <nlohmann/json.hpp>

#include "absl/strings/match.h"
#include "absl/strings/str_replace.h"
#include "model/load_spec.h"
#include "model/weight_source.h"
#include "tests/planner/checks.h"

namespace shoal {
namespace {

// The only weights that loading a spec reads are a hash's int64 parameters.
class Ones final : public WeightSource {
 public:
  absl::Status Read(const TensorRef& /*tensor*/, uint64_t /*offset*/,
                    std::span<std::byte> out) override {
    for (size_t i = 0; i < out.size(); ++i) out[i] = i % 8 == 0 ? std::byte{1} : std::byte{0};
    return absl::OkStatus();
  }
};

// With experts in 4 bits.
Checkpoint HeaderOf(const nlohmann::json& model, const char* config) {
  Checkpoint checkpoint{.format = Checkpoint::Format::kHuggingFace, .files = {"model.safetensors"}};
  checkpoint.metadata.AddJson("", model[config]);
  for (const nlohmann::json& group : model["groups"]) {
    for (const auto& [pattern, entry] : group["tensors"].items()) {
      TensorInfo tensor{
          .type = absl::StrContains(pattern, ".experts.") ? DType::kQ4_0 : DType::kBF16,
          .shape = entry[1],
          .raw = entry[2] ? RawType::kNone : RawType::kInt64};
      for (const int layer : group["layers"]) {
        for (int number = 0; number < entry[0]; ++number) {
          tensor.offset = checkpoint.tensors.size();
          checkpoint.tensors[absl::StrReplaceAll(
              pattern, {{"@", absl::StrCat(layer)}, {"#", absl::StrCat(number)}})] = tensor;
        }
      }
    }
  }
  return checkpoint;
}

TEST(RealModels, HaveASoundPlanOnOneCardWithEnoughRam) {
  std::ifstream lines("tests/golden/real_shapes.jsonl");
  int models = 0;
  for (std::string line; std::getline(lines, line); ++models) {
    const nlohmann::json model = nlohmann::json::parse(line);
    const std::string name = model["name"];
    SCOPED_TRACE(name);
    Ones ones;
    const absl::StatusOr<ModelSpec> spec =
        LoadSpec(HeaderOf(model, "config"), {.quantize_q8_0 = true, .weights = &ones});
    EXPECT_OK(spec);
    if (!spec.ok()) continue;
    const Rig rig{{Gpu(24), Cpu(768)}};
    const Placement plan = Plan(*spec, rig, {.context = 32768});
    std::cout << absl::StrFormat(
        "%s: %d of %d layers on the card; weights %s and %s; KV %s; %.0f tokens/s\n", name,
        LayersOnGpus(rig, plan), spec->layers.size(), FormatSize(plan.footprints[0].weights),
        FormatSize(plan.footprints[1].weights), FormatSize(plan.footprints[0].kv),
        plan.prediction.decode_tokens_per_second);
    const absl::StatusOr<ModelSpec> by_default =
        LoadSpec(HeaderOf(model, "stated"), {.quantize_q8_0 = true, .weights = &ones});
    ASSERT_OK(by_default);
    EXPECT_EQ(Plan(*by_default, rig, {.context = 32768}).prediction.decode_tokens_per_second,
              plan.prediction.decode_tokens_per_second);
    // The card takes all attention, or is full.
    EXPECT_TRUE(LayersOnGpus(rig, plan) == spec->layers.size() ||
                plan.footprints[0].total() > 22 * kGiB);
    // A long window must not cost what full attention does.
    if (name == "gemma3-12b") {
      EXPECT_EQ(LayersOnGpus(rig, plan), 48);
    }
    if (spec->ngrams.empty()) continue;
    EXPECT_THAT(plan.notes,
                testing::Contains(testing::HasSubstr("n-gram table (95.4 GiB) stays in its file")));
    EXPECT_LT(plan.footprints[0].weights + plan.footprints[1].weights, 95 * kGiB);
  }
  EXPECT_EQ(models, 15);
}

}  // namespace
}  // namespace shoal
