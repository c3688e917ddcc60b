// What a config.json means by a key that it lacks, or sets to null.

#include <algorithm>
#include <cmath>
#include <fstream>
#include <nlohmann/json.hpp>

#include "model/families/family.h"
#include "model/families/settings.h"
#include "model/formats/safetensors.h"
#include "tests/model/model_files.h"
#include "tests/support/status_matchers.h"

namespace shoal {
namespace {

using Json = nlohmann::json;
using ::testing::ElementsAre;
using ::testing::IsEmpty;

absl::StatusOr<Settings> Read(const Json& config) {
  const TempDir dir;
  dir.Write(kConfigFile, config.dump());
  return ReadHuggingFaceSettings(ReadHuggingFaceConfig(dir.path()).value());
}

// By the names in tests/golden/make_config_defaults.py.
Json Describe(const Settings& s) {
  const std::vector<float> frequencies = RopeFrequencies(s.rope);
  std::vector<float> sampled;
  for (size_t pair = 1; pair < frequencies.size(); pair += 4) sampled.push_back(frequencies[pair]);
  const LatentSettings latent = s.latent.value_or(LatentSettings());
  return {{"vocab", s.vocab},
          {"width", s.width},
          {"context", s.context},
          {"layers", s.layers.size()},
          {"draft_layers", s.draft_layers},
          {"norm_epsilon", s.norm_epsilon},
          {"tied", s.output != Presence::kRequired},
          {"embedding_scale", s.embedding_scale},
          {"residual_scale", s.residual_scale},
          {"logit_divisor", s.logit_divisor},
          {"heads", s.layers[0].heads},
          {"kv_heads", s.layers[0].kv_heads},
          {"head_dim", s.head_dim},
          {"attention_scale", s.attention_scale},
          {"sliding_window", std::ranges::max(s.layers, {}, &LayerSettings::window).window},
          {"qkv_bias", s.qkv_bias == Presence::kRequired},
          {"output_bias", s.output_bias == Presence::kRequired},
          {"head_norms", s.head_norms == Presence::kRequired},
          {"rope_dims", s.rope.dims},
          {"rope_frequencies", sampled},
          {"rope_magnitude", s.rope.magnitude},
          {"query_rank", latent.query_rank},
          {"latent_dim", latent.latent_dim},
          {"value_dim", latent.value_dim},
          {"interleaved", s.pairing == RopePairing::kAdjacent},
          {"ffn", s.layers[0].ffn},
          {"moe_layers", std::count_if(s.layers.begin(), s.layers.end(),
                                       [](const auto& layer) { return layer.moe; })},
          {"experts", s.experts},
          {"expert_ffn", s.expert_ffn},
          {"shared_experts", s.shared_experts},
          {"top_k", s.routing.top_k},
          {"expert_scale", s.routing.scale},
          {"normalize", s.routing.normalize},
          {"groups", s.routing.groups},
          {"groups_used", s.routing.groups_used}};
}

// transformers works out frequencies in single precision.
bool Agree(const Json& ours, const Json& theirs) {
  if (theirs.is_array())
    return std::equal(ours.begin(), ours.end(), theirs.begin(), theirs.end(), Agree);
  if (!theirs.is_number_float()) return ours == theirs;
  return std::abs(ours.get<double>() / theirs.get<double>() - 1) < 1e-5;
}

TEST(ConfigDefaults, AreThoseOfTransformers) {
  std::ifstream lines("tests/golden/config_defaults.jsonl");
  std::map<std::string, Json> defaults;
  for (std::string line; std::getline(lines, line);) {
    const Json golden = Json::parse(line);
    const Json& config = golden["config"];
    Json expected = defaults.emplace(config["model_type"], golden["settings"]).first->second;
    expected.update(golden["settings"]);
    const absl::StatusOr<Settings> settings = Read(config);
    EXPECT_OK(settings) << config;
    if (!settings.ok()) continue;
    const Json ours = Describe(*settings);
    for (const auto& [key, value] : expected.items()) {
      EXPECT_TRUE(Agree(ours.at(key), value))
          << config << ": " << key << " is " << ours.at(key) << ", not " << value;
    }
  }
  // For the other families, by a config in which transformers has spelled its defaults out.
  lines = std::ifstream("tests/golden/real_shapes.jsonl");
  for (std::string line; std::getline(lines, line);) {
    const Json golden = Json::parse(line);
    const absl::StatusOr<Settings> ours = Read(golden["stated"]);
    const absl::StatusOr<Settings> theirs = Read(golden["config"]);
    ASSERT_OK(ours) << golden["name"];
    ASSERT_OK(theirs) << golden["name"];
    EXPECT_EQ(Json::diff(Describe(*ours), Describe(*theirs)), Json::array()) << golden["name"];
    defaults[golden["stated"]["model_type"]];
  }
  const std::set<std::string> aliases = {"kimi_k2", "kimi_k25", "mistral3"};
  for (const ModelType& type : AllFamilies().model_types) {
    const std::string name = type.name;
    EXPECT_TRUE(defaults.contains(name) || defaults.contains(name + "_text") ||
                aliases.contains(name))
        << name;
  }
}

TEST(ConfigDefaults, MistralHasAWindowUnlessItIsNull) {
  const TempDir dir;
  CopyGoldenFolder("mistral", dir);
  Json config = Json::parse(Contents(dir.Path(kConfigFile)));
  config["max_position_embeddings"] = 32768;
  dir.Write(kConfigFile, config.dump());
  EXPECT_EQ(OpenSpec(dir.path()).value().layers[0].states()[0].window, 0);
  config.erase("sliding_window");
  dir.Write(kConfigFile, config.dump());
  EXPECT_EQ(OpenSpec(dir.path()).value().layers[0].states()[0].window, 4096);
}

// The header's digest is the same for null and for a missing key, and does not say which of two
// keys won. So the fingerprint needs these.
TEST(ConfigDefaults, WhatTheDigestDoesNotShowIsNoted) {
  const auto noted = [](const char* text) {
    Json config = Json::parse(text);
    config.emplace("model_type", "deepseek_v3");
    return Read(config).value().inferred;
  };
  EXPECT_THAT(noted(R"({"q_lora_rank": null, "rope_scaling": null})"), IsEmpty());
  EXPECT_THAT(noted(R"({"norm_topk_prob": null, "rope_interleave": null})"),
              ElementsAre("rope_interleave=null", "norm_topk_prob=null"));
  EXPECT_THAT(noted(R"({"model_type": "glm4_moe", "partial_rotary_factor": null})"),
              ElementsAre("partial_rotary_factor=null"));
  EXPECT_THAT(noted(R"({"original_max_position_embeddings": 256,
      "rope_scaling": {"type": "yarn", "original_max_position_embeddings": 512}})"),
              ElementsAre("original_max_position_embeddings=256"));
  EXPECT_THAT(noted(R"({"original_max_position_embeddings": 512,
      "rope_scaling": {"type": "yarn", "original_max_position_embeddings": 512}})"),
              IsEmpty());
}

// Stored batch jobs name their model by its digest.
TEST(ConfigDefaults, LeaveTheDigestAsItWas) {
  for (const auto& folder : std::filesystem::directory_iterator(GoldenFolder(""))) {
    ASSERT_OK_AND_ASSIGN(const ModelSpec spec, OpenSpec(folder.path()));
    EXPECT_EQ(spec.inferred, "") << folder;
  }
  ASSERT_OK_AND_ASSIGN(const ModelSpec spec, OpenSpec(GoldenFolder("mixtral")));
  EXPECT_EQ(spec.header_digest, 0xdbe9dc744753474dU);
}

}  // namespace
}  // namespace shoal
