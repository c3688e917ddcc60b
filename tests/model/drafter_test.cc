// Which drafter a model gets, and what a prediction layer computes.

#include "worker/forward/drafter.h"

#include <iostream>

#include "absl/strings/match.h"
#include "absl/strings/str_replace.h"
#include "kernels/api/open_device.h"
#include "model/drafter_choice.h"
#include "tests/model/gguf_variants.h"
#include "tests/model/golden.h"
#include "tests/model/model_files.h"
#include "tests/support/family_models.h"
#include "tests/support/local_weights.h"
#include "tests/support/status_matchers.h"
#include "tests/support/whole_model.h"

namespace shoal {
namespace {

// As llama_cpp_prediction_logits in tests/golden/engines.py has them. The first `prompt` tokens go
// in one step, and their rows stay zero.
std::vector<float> PredictionLogits(const ModelSpec& spec, const ModelSpec& layer,
                                    std::span<const int32_t> tokens, int prompt = 0) {
  const auto device = OpenDevice({.threads = 1}).value();
  const RunShape shape{96, 3, KvType::kF16, 64, 0, DrafterKind::kPredictionLayer};
  const auto weights = OpenLocalWeights(spec).value();
  const auto own_weights = OpenLocalWeights(layer).value();
  ModelRunner runner(spec, *weights, *device);
  ModelRunner own(layer, *own_weights, *device, &runner.weights());
  EXPECT_OK(runner.Apply(WholeLayers(spec, 0, spec.layers.size()), shape, nullptr));
  RunShape own_shape = DrafterShapeOf(shape);
  own_shape.step_rows = 7;
  EXPECT_OK(own.Apply(WholeLayers(layer, 0, 1), own_shape, nullptr));
  NoShards shards;
  ForwardPass pass(runner, runner.scratch().batches[0], shards);
  Sampler sampler(spec.vocab);
  Drafter drafter(runner, own);

  std::vector<float> logits(prompt * spec.vocab);
  const auto run = [&](int first, int end, int drafts) {
    pass.step().Clear();
    cluster::SequenceStep& step = AddChunk(pass.step(), tokens, first, end, 0, runner.pools());
    step.set_from_slot(first > prompt ? 1 + first % 2 : 0);
    step.set_to_slot(drafts > 0 ? 1 + end % 2 : 0);
    step.set_drafts_wanted(drafts);
    if (drafts == 0) {
      step.set_next_token(tokens[end]);
    } else {
      step.mutable_sampling()->set_logits(true);
      step.mutable_sampling()->add_bias_tokens(tokens[end]);
      step.mutable_sampling()->add_bias_values(100);
    }
    cluster::StepResult result;
    EXPECT_OK(pass.Begin({}, NoneCancelled));
    while (!pass.finished()) EXPECT_OK(pass.Advance());
    EXPECT_OK(pass.Sample(sampler, result));
    EXPECT_OK(drafter.Follow(pass, result));
    EXPECT_EQ(result.sequences(0).draft_size(), drafts);
    if (drafts == 0) return;
    const auto& row = drafter.last_pass().sequences(0).rows(0).logits();
    logits.insert(logits.end(), row.begin(), row.end());
  };
  const int last = tokens.size() - 1;
  if (prompt > 0) run(0, prompt, 0);
  for (int position = prompt; position < last; ++position) run(position, position + 1, 1);
  run(last - 1, last, 2);
  return logits;
}

void ExpectAgreement(const std::string& model, const std::string& own_file,
                     const std::string& logits_file) {
  constexpr double kTolerance = 0.01;
  SCOPED_TRACE(logits_file);
  ASSERT_OK_AND_ASSIGN(const ModelSpec spec, OpenSpec(model));
  ASSERT_OK_AND_ASSIGN(Checkpoint checkpoint, OpenCheckpoint(own_file));
  ASSERT_OK_AND_ASSIGN(const ModelSpec layer, LoadPredictionLayer(checkpoint));
  ASSERT_OK_AND_ASSIGN(const Golden golden, ReadGolden(logits_file));
  const std::vector<float> logits = PredictionLogits(spec, layer, golden.tokens);
  const Golden second{
      {0}, golden.columns, {golden.values.end() - golden.columns, golden.values.end()}};
  const double errors[] = {RelativeError(golden, logits),
                           RelativeError(second, std::span(logits).last(spec.vocab))};
  std::cout << logits_file << ": " << 100 * errors[0] << "%, " << 100 * errors[1] << "%\n";
  EXPECT_THAT(errors, testing::Each(testing::Lt(kTolerance)));

  const int prompt = golden.tokens.size() * 5 / 8;
  const size_t after_prompt = logits.size() - prompt * spec.vocab;
  const std::vector<float> chunked = PredictionLogits(spec, layer, golden.tokens, prompt);
  EXPECT_TRUE(std::ranges::equal(std::span(chunked).last(after_prompt),
                                 std::span(logits).last(after_prompt)));

  const std::string prefix = absl::StrCat("blk.", spec.layers.size(), ".nextn.");
  checkpoint.tensors.at(prefix + "enorm.weight").offset =
      checkpoint.tensors.at(prefix + "hnorm.weight").offset;
  EXPECT_GT(RelativeError(golden, PredictionLogits(spec, LoadPredictionLayer(checkpoint).value(),
                                                   golden.tokens)),
            kTolerance);
}

TEST(PredictionLayer, AgreesWithLlamaCpp) {
  for (const GgufVariant& variant : PredictionVariants()) {
    const TempDir dir;
    const std::string path = dir.Path("model.gguf");
    ASSERT_OK(WriteGguf(variant.Build().value(), path));
    ExpectAgreement(path, path, "tests/golden/llama_cpp/" + variant.name + ".bin");
  }
}

TEST(PredictionLayer, AgreesWithLlamaCppInTheConvertersFilesAndInTheirFolders) {
  for (const std::string name :
       {"qwen4exp", "deepseek-v32", "glm5", "deepseek-v4", "glm5-next", "glm47-flash"}) {
    const std::string apart = ConvertedFile("mtp-" + name);
    const std::string logits = ConvertedFile(name, "-mtp.bin");
    ExpectAgreement(ConvertedFile(name),
                    std::filesystem::exists(apart) ? apart : ConvertedFile(name), logits);

    SCOPED_TRACE(name);
    ASSERT_OK_AND_ASSIGN(const Checkpoint folder, OpenCheckpoint(GoldenFolder(name)));
    const absl::StatusOr<ModelSpec> layer = LoadPredictionLayer(folder);
    const absl::StatusOr<Golden> golden = ReadGolden(logits);
    EXPECT_OK(layer);
    if (!layer.ok() || !golden.ok()) continue;
    EXPECT_LT(
        RelativeError(*golden, PredictionLogits(LoadSpec(folder).value(), *layer, golden->tokens)),
        0.01);
  }
}

TEST(PredictionLayer, NeedNotKnowWhatTheModelCarriesBesideItsStreams) {
  const Checkpoint whole = OpenCheckpoint(ConvertedFile("qwen4exp")).value();
  Checkpoint apart = whole;
  apart.metadata = {};
  for (const auto& [key, value] : whole.metadata.entries()) {
    if (!absl::StrContains(key, ".ple.") && !key.ends_with("per_layer_input"))
      apart.metadata.Add(key, value);
  }
  ASSERT_OK_AND_ASSIGN(const ModelSpec spec, LoadSpec(whole));
  ASSERT_GT(spec.carried, 0);
  ASSERT_OK_AND_ASSIGN(const ModelSpec layer, LoadPredictionLayer(apart));
  ASSERT_OK_AND_ASSIGN(const Golden golden, ReadGolden(ConvertedFile("qwen4exp", "-mtp.bin")));
  EXPECT_LT(RelativeError(golden, PredictionLogits(spec, layer, golden.tokens)), 0.01);
}

TEST(PredictionLayer, IsFoundUnderEachMakersNames) {
  struct Names {
    const char* folder;
    const char* input;
    const char* layer;
    std::array<const char*, 4> tensors;
  };
  for (const auto& [folder, input, own_layer, tensors] :
       {Names{"deepseek-v3",
              "model.layers.#.",
              "model.layers.#.",
              {"eh_proj", "enorm", "hnorm", "shared_head.norm"}},
        Names{"qwen35moe",
              "mtp.",
              "mtp.layers.0.",
              {"fc", "pre_fc_norm_embedding", "pre_fc_norm_hidden", "norm"}}}) {
    Checkpoint checkpoint = OpenCheckpoint(GoldenFolder(folder)).value();
    const ModelSpec spec = LoadSpec(checkpoint).value();
    EXPECT_TRUE(absl::IsNotFound(LoadPredictionLayer(checkpoint).status()));
    const auto numbered = [](const char* prefix, size_t layer) {
      return absl::StrReplaceAll(prefix, {{"#", absl::StrCat(layer)}});
    };
    const size_t layers = spec.layers.size();
    const std::string last = numbered("model.layers.#.", layers - 1);
    for (const auto& [name, tensor] : decltype(checkpoint.tensors)(checkpoint.tensors)) {
      if (absl::StartsWith(name, last))
        checkpoint.tensors[numbered(own_layer, layers) + name.substr(last.size())] = tensor;
    }
    for (uint64_t i = 0; i < tensors.size(); ++i) {
      checkpoint.tensors[absl::StrCat(numbered(input, layers), tensors[i], ".weight")] = {
          .offset = i,
          .shape = i == 0 ? std::vector<int64_t>{spec.width, int64_t{2} * spec.width}
                          : std::vector<int64_t>{spec.width}};
    }
    const absl::StatusOr<ModelSpec> layer = LoadPredictionLayer(checkpoint);
    ASSERT_OK(layer);
    EXPECT_EQ(LayerBytes(layer->layers.at(0)), LayerBytes(spec.layers.back()));
    std::vector<uint64_t> offsets;
    for (const Parameter& part : layer->prediction_input->layout().parameters) {
      offsets.push_back(part.tensor.offset);
      if (part.is_vector) {
        EXPECT_EQ(part.tensor.values, spec.output_norm->values);
      }
    }
    EXPECT_THAT(offsets, testing::ElementsAre(1, 2, 0));
    EXPECT_EQ(layer->output_norm->offset, 3);
  }
}

absl::StatusOr<ModelSpec> Chosen(const std::string& path, Speculate speculate,
                                 const std::string& draft = "") {
  const Checkpoint checkpoint = OpenCheckpoint(path).value();
  ModelSpec spec = LoadSpec(checkpoint).value();
  const Checkpoint given = draft.empty() ? Checkpoint() : OpenCheckpoint(draft).value();
  absl::Status status =
      ChooseDrafter(checkpoint, {}, speculate, draft.empty() ? nullptr : &given, nullptr, spec);
  if (!status.ok()) return status;
  return spec;
}

TEST(DrafterChoice, TakesALayerFromTheFileOrBesideItAndOutlivesABrokenOne) {
  const TempDir dir;
  const std::string path = dir.Path("model.gguf");
  const GgufContents whole = BuildSyntheticModel({.architecture = "glm4moe", .layers = 2}).value();
  ASSERT_OK(WriteGguf(whole, path));
  EXPECT_EQ(KindOfDrafter(Chosen(path, Speculate::kAuto).value()), DrafterKind::kPredictionLayer);
  EXPECT_EQ(KindOfDrafter(Chosen(path, Speculate::kNgram).value()), DrafterKind::kNone);

  GgufContents broken = whole;
  broken.tensors.erase("blk.2.attn_q.weight");
  ASSERT_OK(WriteGguf(broken, path));
  EXPECT_THAT(Chosen(path, Speculate::kAuto).value().unused_drafter,
              testing::HasSubstr("blk.2.attn_q.weight"));
  EXPECT_THAT(Chosen(path, Speculate::kMtp), FailsWith("blk.2.attn_q.weight"));

  GgufContents trunk = whole;
  GgufContents layer = whole;
  const auto of_layer = [](const auto& entry) { return absl::StartsWith(entry.first, "blk.2."); };
  std::erase_if(trunk.tensors, of_layer);
  std::erase_if(layer.tensors, [&](const auto& entry) {
    return absl::StartsWith(entry.first, "blk.") && !of_layer(entry);
  });
  ASSERT_OK(WriteGguf(trunk, path));
  ASSERT_OK(WriteGguf(layer, dir.Path("layer.gguf")));
  EXPECT_THAT(Chosen(path, Speculate::kMtp), FailsWith("has no multi-token-prediction layer"));
  EXPECT_EQ(KindOfDrafter(Chosen(path, Speculate::kAuto, dir.Path("layer.gguf")).value()),
            DrafterKind::kPredictionLayer);
  ASSERT_OK(
      WriteSyntheticModel({.architecture = "qwen35moe", .layers = 2}, dir.Path("mtp-a.gguf")));
  ASSERT_OK(WriteGguf(layer, dir.Path("mtp-b.gguf")));
  EXPECT_EQ(Chosen(path, Speculate::kAuto).value().drafter->path, dir.Path("mtp-b.gguf"));
}

TEST(DrafterChoice, RefusesAModelThatCannotDraft) {
  const TempDir dir;
  const auto file = [&](const std::string& architecture, int vocab = 512) {
    std::string path = dir.Path(absl::StrCat(architecture, vocab, ".gguf"));
    EXPECT_OK(
        WriteSyntheticModel({.architecture = architecture, .layers = 2, .vocab = vocab}, path));
    return path;
  };
  const std::string path = file("llama");
  EXPECT_EQ(KindOfDrafter(Chosen(path, Speculate::kAuto, file("qwen3", 500)).value()),
            DrafterKind::kModel);
  EXPECT_THAT(Chosen(path, Speculate::kOff, path), FailsWith("--draft needs"));
  EXPECT_THAT(Chosen(path, Speculate::kAuto, file("llama", 2048)), FailsWith("2048 tokens"));
  EXPECT_THAT(Chosen(path, Speculate::kAuto, file("qwen35")), FailsWith("recurrent"));
  EXPECT_THAT(Chosen(path, Speculate::kAuto, file("gpt-oss")), FailsWith("window of 24"));
  EXPECT_THAT(Chosen(path, Speculate::kMtp, file("glm4moe")), FailsWith("another model"));
}

}  // namespace
}  // namespace shoal
