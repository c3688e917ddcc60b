#include "model/load_spec.h"

#include <cmath>

#include "model/layers/mla.h"
#include "tests/model/model_files.h"
#include "tests/support/family_models.h"
#include "tests/support/status_matchers.h"
#include "tests/support/synthetic_model.h"

namespace shoal {
namespace {

using ::testing::AllOf;

// Opens golden folders by their names, and synthetic models as "<architecture>.gguf".
class LoadSpecTest : public ::testing::Test {
 protected:
  Checkpoint Open(const std::string& name, const Metadata::Entries& changes = {}) {
    const size_t dot = name.find(".gguf");
    const std::string path = dot == name.npos             ? GoldenFolder(name)
                             : name.starts_with("tests/") ? name
                                                          : dir_.Path(name);
    if (!std::filesystem::exists(path)) {
      EXPECT_OK(WriteSyntheticModel({.architecture = name.substr(0, dot), .layers = 2}, path));
    }
    Checkpoint checkpoint = OpenCheckpoint(path).value();
    Metadata changed;
    for (const auto& [key, value] : changes) changed.Add(key, value);
    for (const auto& [key, value] : checkpoint.metadata.entries()) changed.Add(key, value);
    for (const std::string& key : checkpoint.metadata.nulls()) changed.AddNull(key);
    checkpoint.metadata = changed;
    return checkpoint;
  }

  TempDir dir_;
};

TEST_F(LoadSpecTest, RefusesWhatItWouldComputeWrongly) {
  const struct {
    const char* model;
    const char* key;
    Metadata::Value value;
    const char* cause;
  } cases[] = {
      {"llama.gguf", "general.architecture", "mamba",
       "unknown architecture 'mamba'; Shoal runs deci, deepseek2,"},
      {"llama.gguf", "general.architecture", "clip", "vision projector"},
      {"llama.gguf", "general.type", "mmproj", "vision projector"},
      {"llama.gguf", "general.type", "adapter", "of type 'adapter'"},
      {"llama.gguf", "prism.hadamard.version", 1, "'prism.hadamard.version' = 1 is not supported"},
      {"llama.gguf", "llama.block_count", 4'000'000'000, "absurd value 4000000000"},
      {"llama.gguf", "llama.block_count", 3, "'blk.2.attn_norm.weight' is missing"},
      {"llama.gguf", "llama.block_count", 1, "'blk.1.attn_k.weight' is unexpected"},
      {"llama.gguf", "llama.block_count", "two", "should be an integer"},
      {"llama.gguf", "llama.feed_forward_length", 256,
       "'blk.0.ffn_gate.weight' has the shape [512, 256], but the model's settings call for [256, "
       "256]"},
      {"llama.gguf", "llama.attention.head_count_kv", 3, "cannot share 3 KV heads"},
      {"llama.gguf", "llama.attention.value_length", 32, "value_length' = 32"},
      {"qwen2.gguf", "qwen2.attention.sliding_window", 128, "sliding_window' = 128"},
      {"qwen35.gguf", "qwen35.ssm.group_count", 3, "group_count' = 3"},
      {"qwen35.gguf", "qwen35.ssm.conv_kernel", 11, "absurd value 11"},
      {"qwen35.gguf", "qwen35.full_attention_interval", 1, "'blk.0.attn_qkv.weight' has the shape"},
      {"llama.gguf", "llama.attention.causal", false, "causal' = false"},
      {"llama.gguf", "llama.attn_logit_softcapping", 30.0, "softcapping' = 30"},
      {"llama.gguf", "llama.rope.scaling.type", "longrope", "'longrope' is not supported"},
      {"llama.gguf", "llama.rope.scaling.factor", 0.5, "at least 1"},
      {"llama.gguf", "llama.rope.dimension_count", 128, "cannot rotate 128"},
      {"llama.gguf", "llama.rope.freq_base", std::nan(""), "freq_base' = nan"},
      {"deci.gguf", "deci.attention.head_count_kv", std::vector<int64_t>{0, 0}, "linear map"},
      {"deci.gguf", "deci.feed_forward_length", std::vector<int64_t>{512}, "1 values for 2 layers"},
      {"deepseek2.gguf", "deepseek2.expert_gating_func", 5, "expert_gating_func' = 5"},
      {"deepseek2.gguf", "deepseek2.expert_used_count", 17, "cannot use 17 of 16 experts"},
      {"deepseek2.gguf", "deepseek2.expert_group_count", 3, "from 2 of 3 groups"},
      {"deepseek2.gguf", "deepseek2.attention.temperature_scale", 0.1, "temperature_scale"},
      {"llama", "model_type", "mamba", "config.json: unknown architecture 'mamba'"},
      {"llama", "model_type", "", "unknown architecture"},
      {"llama", "hidden_act", "gelu", "'hidden_act' = 'gelu'"},
      {"llama", "mlp_bias", true, "mlp_bias"},
      {"llama", "attention_bias", false, "k_proj.bias' is unexpected"},
      {"llama", "partial_rotary_factor", 0.5, "partial_rotary_factor"},
      {"llama", "rope_parameters.rope_type", "dynamic", "'dynamic' is not supported"},
      {"llama", "rope_scaling.factor", 2.0, "rope_scaling.factor"},
      {"llama", "hidden_size", 64,
       ".safetensors: tensor 'model.embed_tokens.weight' has the shape"},
      {"llama3", "tie_word_embeddings", false, "tensor 'lm_head.weight' or "},
      {"llama", "sliding_window", 128, "'sliding_window' = 128"},
      {"qwen35", "attn_output_gate", false, "attn_output_gate"},
      {"qwen2", "rope_scaling.extrapolation_factor", 0.9, "extrapolation_factor"},
      {"qwen3", "layer_types.1", "linear_attention", "linear_attention"},
      {"deepseek-v2", "norm_topk_prob", true, "norm_topk_prob"},
      {"deepseek-v3", "scoring_func", "softmax", "scoring_func"},
      {"deepseek-v3", "topk_method", "greedy", "topk_method"},
  };
  for (const auto& bad : cases) {
    const Checkpoint checkpoint = Open(bad.model, {{bad.key, bad.value}});
    EXPECT_THAT(LoadSpec(checkpoint), AllOf(FailsWith(checkpoint.path), FailsWith(bad.cause)));
  }
}

TEST_F(LoadSpecTest, JudgesASlidingWindowByTheLongestContext) {
  const auto window = [&](const char* name, int size) {
    return LoadSpec(Open(name, {{"sliding_window", size}})).value().layers[0].states()[0].window;
  };
  EXPECT_EQ(window("mistral", 255), 255);
  EXPECT_EQ(window("mistral", 256), 0);
  EXPECT_EQ(window("qwen2", 16), 0);  // use_sliding_window is false.
  const Metadata::Entries yarn = {{"qwen3.rope.scaling.type", "yarn"},
                                  {"qwen3.rope.scaling.factor", 4.0}};
  ASSERT_OK_AND_ASSIGN(const ModelSpec spec, LoadSpec(Open("qwen3.gguf", yarn)));
  EXPECT_EQ(spec.max_context, 4 * 4096);
  Checkpoint windowed = Open("qwen3.gguf", yarn);
  windowed.metadata.Add("qwen3.attention.sliding_window", 4096);
  EXPECT_THAT(LoadSpec(windowed), FailsWith("sliding_window"));
}

// The logits of these two folders are checked against transformers.
TEST_F(LoadSpecTest, YarnKeysMeanWhatTheyDoInTransformers) {
  const auto rope_of = [&](const std::string& name, const Metadata::Entries& changes = {}) {
    const absl::StatusOr<ModelSpec> spec = LoadSpec(Open(name, changes));
    EXPECT_OK(spec);
    const ModelSpec loaded = spec.value_or(ModelSpec());
    return std::pair(loaded.rope.frequencies, loaded.rope.magnitude);
  };
  const auto gguf_rope = [&](const Metadata::Entries& yarn) {
    Metadata::Entries changes = {{"qwen3.rope.dimension_count", 16},
                                 {"qwen3.rope.freq_base", 1e3},
                                 {"qwen3.rope.scaling.type", "yarn"},
                                 {"qwen3.rope.scaling.factor", 8.0},
                                 {"qwen3.rope.scaling.original_context_length", 32}};
    for (const auto& [key, value] : yarn) changes["qwen3.rope.scaling.yarn_" + key] = value;
    return rope_of("qwen3.gguf", changes);
  };
  EXPECT_EQ(gguf_rope({{"beta_fast", 4.0}, {"attn_factor", 1.1}, {"truncate", false}}),
            rope_of("qwen3"));
  const auto plain = rope_of("qwen2");
  EXPECT_EQ(gguf_rope({{"attn_factor", 1.0}, {"truncate", true}}), plain);
  EXPECT_EQ(gguf_rope({{"attn_factor", 0.8782}}), plain);
  EXPECT_EQ(rope_of("qwen2", {{"rope_scaling.attn_factor", 0.8782},
                              {"rope_scaling.extrapolation_factor", 1.0},
                              {"rope_scaling.finetuned", true}}),
            plain);
}

TEST_F(LoadSpecTest, MissesNoTensor) {
  for (const char* name :
       {"qwen2.gguf", "qwen3moe.gguf", "deepseek2-lite.gguf", "glm4moe", "deepseek-v3",
        "granitemoe", "qwen35moe", "qwen3next", "gpt-oss.gguf", "gpt-oss-mxfp4"}) {
    const Checkpoint whole = Open(name);
    for (const auto& tensor : whole.tensors) {
      if (tensor.first == "output.weight") continue;  // Without it, a GGUF model is tied.
      Checkpoint lacking = whole;
      lacking.tensors.erase(tensor.first);
      EXPECT_THAT(LoadSpec(lacking), FailsWith("is missing")) << name << ' ' << tensor.first;
    }
  }
}

TEST_F(LoadSpecTest, SkipsPredictionLayersAndCachedFrequencies) {
  Checkpoint checkpoint =
      Open("deepseek-v3", {{"model_type", "kimi_k2"}, {"num_nextn_predict_layers", 1}});
  const TensorInfo any = checkpoint.tensors.begin()->second;
  checkpoint.tensors["model.layers.2.eh_proj.weight"] = any;
  checkpoint.tensors["model.layers.0.self_attn.rotary_emb.inv_freq"] = any;
  ASSERT_OK_AND_ASSIGN(const ModelSpec spec, LoadSpec(checkpoint));
  EXPECT_EQ(spec.layers.size(), 2);
  checkpoint.tensors["model.layers.20.eh_proj.weight"] = any;
  EXPECT_THAT(LoadSpec(checkpoint), FailsWith("is unexpected"));
}

TEST_F(LoadSpecTest, KeepsALastLayerThatIsOnlySaidToPredict) {
  const std::string path = ConvertedFile("deepseek-v4");
  ASSERT_OK_AND_ASSIGN(const ModelSpec plain, LoadSpec(Open(path)));
  ASSERT_OK_AND_ASSIGN(const ModelSpec said,
                       LoadSpec(Open(path, {{"deepseek4.nextn_predict_layers", 1}})));
  EXPECT_EQ(said.layers.size(), plain.layers.size());
}

TEST_F(LoadSpecTest, SkipsWhatOnlyPicturesAndLentLayersUse) {
  for (const auto& [model, names] : std::map<std::string, std::vector<std::string>>{
           {"deepseek-v4",
            {"vision.norm.weight", "aligner.w1.weight", "image_start",
             "layers.0.ffn.gate.bias_vl"}},
           {ConvertedFile("deepseek-v4"), {"blk.0.exp_probs_b_vl.bias"}}}) {
    Checkpoint checkpoint = Open(model);
    for (const std::string& name : names) checkpoint.tensors[name] = {};
    EXPECT_OK(LoadSpec(checkpoint)) << model;
  }
  Checkpoint gemma = Open(ConvertedFile("gemma4"));
  const std::string borrower = absl::StrCat("blk.", LoadSpec(gemma)->layers.size() - 1, ".attn_k.");
  for (const char* part : {"weight", "scale", "input_scale"}) gemma.tensors[borrower + part] = {};
  EXPECT_OK(LoadSpec(gemma));
}

TEST_F(LoadSpecTest, KnowsEachNameOfTheEncodingsThatItReads) {
  for (const char* method : {"mxfp8", "modelopt_mixed"})
    EXPECT_OK(LoadSpec(Open("qwen3", {{"quantization_config.quant_method", method}})));
  EXPECT_OK(LoadSpec(Open("qwen3", {{"quantization_config.quant_algo", "NVFP4"}})));
}

TEST_F(LoadSpecTest, ReadsEarlyMixtralFilesWithATensorForEachExpert) {
  Checkpoint checkpoint = Open("mixtral.gguf");
  ASSERT_OK_AND_ASSIGN(const ModelSpec stacked, LoadSpec(checkpoint));
  for (const std::string name : {"blk.1.ffn_gate", "blk.1.ffn_up", "blk.1.ffn_down"}) {
    TensorInfo tensor = checkpoint.tensors.extract(name + "_exps.weight").mapped();
    tensor.shape.erase(tensor.shape.begin());
    for (int expert = 0; expert < 16; ++expert) {
      checkpoint.tensors[absl::StrCat(name, ".", expert, ".weight")] = tensor;
      tensor.offset += tensor.shape[0] * FileRowBytes(tensor.type, tensor.shape[1]);
    }
  }
  ASSERT_OK_AND_ASSIGN(const ModelSpec separate, LoadSpec(checkpoint));
  for (int expert = 0; expert < 16; ++expert) {
    const FfnTensors& a = stacked.layers[1].moe()->experts[expert];
    const FfnTensors& b = separate.layers[1].moe()->experts[expert];
    EXPECT_TRUE(a.gate == b.gate && a.up == b.up && a.down == b.down);
  }
  checkpoint.tensors["blk.1.ffn_up.3.weight"].type = DType::kQ4_0;
  EXPECT_THAT(LoadSpec(checkpoint), FailsWith("different tensor types"));
}

TEST_F(LoadSpecTest, QuantizesOnlyMatricesOfWholeBlocks) {
  const Checkpoint checkpoint = Open("granitemoe");
  ASSERT_OK_AND_ASSIGN(const ModelSpec plain, LoadSpec(checkpoint));
  ASSERT_OK_AND_ASSIGN(const ModelSpec spec, LoadSpec(checkpoint, {.quantize_q8_0 = true}));
  const MoeSpec& moe = *spec.layers[0].moe();
  EXPECT_EQ(spec.embedding.type, DType::kQ8_0);
  EXPECT_EQ(spec.output, spec.embedding);
  EXPECT_EQ(moe.experts[5].up.type, DType::kQ8_0);
  EXPECT_EQ(moe.experts[5].up.offset, plain.layers[0].moe()->experts[5].up.offset);
  EXPECT_EQ(moe.experts[5].down.type, DType::kF32);  // Its rows have 16 values.
  EXPECT_EQ(moe.router.type, DType::kF32);
  EXPECT_EQ(moe.norm->type, DType::kF32);
  EXPECT_NE(spec.header_digest, plain.header_digest);
  EXPECT_THAT(LoadSpec(Open("qwen3moe.gguf"), {.quantize_q8_0 = true}),
              FailsWith("nothing to quantize"));
}

TEST_F(LoadSpecTest, OlderLatentLayoutHasTransposedKeysAndNoGroups) {
  const std::string path = dir_.Path("m.gguf");
  ASSERT_OK(WriteSyntheticModel(
      {.architecture = "deepseek2", .type = DType::kQ2_K, .layers = 2, .legacy_mla = true}, path));
  ASSERT_OK_AND_ASSIGN(const ModelSpec spec, OpenSpec(path));
  const auto& mla = dynamic_cast<const Mla&>(*spec.layers[1].mixer).spec();
  EXPECT_TRUE(mla.key_up[3].transposed);
  EXPECT_EQ(mla.key_up[3].type, DType::kQ8_0);
  EXPECT_EQ(mla.value_up[3].type, DType::kQ2_K);
  EXPECT_EQ(spec.layers[1].moe()->routing.groups, 1);
}

TEST_F(LoadSpecTest, BiasedRouterIsSigmoidUnlessTheFileSaysOtherwise) {
  for (const auto& [gating, score] :
       {std::pair{0, RoutingRule::Score::kSigmoid}, std::pair{1, RoutingRule::Score::kSoftmax}}) {
    ASSERT_OK_AND_ASSIGN(
        const ModelSpec spec,
        LoadSpec(Open("deepseek2.gguf", {{"deepseek2.expert_gating_func", gating}})));
    EXPECT_EQ(spec.layers[1].moe()->routing.score, score);
  }
}

TEST_F(LoadSpecTest, ReadsOllamasKeyForNormalizedRouting) {
  for (const bool normalize : {false, true}) {
    ASSERT_OK_AND_ASSIGN(
        const ModelSpec spec,
        LoadSpec(Open("qwen3moe.gguf", {{"qwen3moe.norm_top_k_prob", normalize}})));
    EXPECT_EQ(spec.layers[0].moe()->routing.normalize, normalize);
  }
}

TEST_F(LoadSpecTest, DigestFollowsSettingsAndNameIsPrintable) {
  ASSERT_OK_AND_ASSIGN(const ModelSpec spec, LoadSpec(Open("llama.gguf")));
  ASSERT_OK_AND_ASSIGN(const ModelSpec rebased,
                       LoadSpec(Open("llama.gguf", {{"llama.rope.freq_base", 1e4}})));
  EXPECT_NE(spec.header_digest, rebased.header_digest);
  const std::pair<const char*, const char*> names[] = {
      {"", "llama"}, {"caf\xC3\xA9", "caf\xC3\xA9"}, {"x\xFF\n", "x\\xff\\n"}};
  for (const auto& [given, shown] : names) {
    ASSERT_OK_AND_ASSIGN(const ModelSpec named,
                         LoadSpec(Open("llama.gguf", {{"general.name", given}})));
    EXPECT_EQ(named.name, shown);
  }
}

}  // namespace
}  // namespace shoal
