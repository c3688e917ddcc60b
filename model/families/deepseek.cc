// DeepSeek-V2, V3 and R1, Kimi-K2 and K2.5, and GLM-4.7-Flash: latent attention, and experts in
// groups.

#include <string>

#include "absl/strings/ascii.h"
#include "absl/strings/match.h"
#include "absl/strings/str_replace.h"
#include "model/families/config_settings.h"
#include "model/families/family.h"
#include "model/families/gguf_settings.h"

namespace shoal {
namespace {

namespace config = config_settings;
namespace gguf = gguf_settings;

constexpr char kV2Defaults[] = R"({
    "vocab_size": 102400, "intermediate_size": 11008, "max_position_embeddings": 2048,
    "q_lora_rank": 1536, "kv_lora_rank": 512, "qk_nope_head_dim": 128, "qk_rope_head_dim": 64,
    "v_head_dim": 128, "moe_intermediate_size": 1407, "n_routed_experts": 64,
    "n_shared_experts": 2, "routed_scaling_factor": 1})";
constexpr char kV3Defaults[] = R"({
    "vocab_size": 129280, "hidden_size": 7168, "intermediate_size": 18432, "num_hidden_layers": 61,
    "num_attention_heads": 128, "max_position_embeddings": 4096, "num_nextn_predict_layers": 1,
    "q_lora_rank": 1536, "kv_lora_rank": 512, "qk_nope_head_dim": 128, "qk_rope_head_dim": 64,
    "v_head_dim": 128, "first_k_dense_replace": 3,
    "moe_intermediate_size": 2048, "n_routed_experts": 256, "n_shared_experts": 1,
    "num_experts_per_tok": 8, "n_group": 8, "topk_group": 4, "norm_topk_prob": true,
    "routed_scaling_factor": 2.5})";
constexpr char kGlmFlashDefaults[] = R"({
    "vocab_size": 154880, "hidden_size": 2048, "intermediate_size": 10240, "num_hidden_layers": 47,
    "num_attention_heads": 20, "max_position_embeddings": 202752, "num_nextn_predict_layers": 1,
    "rms_norm_eps": 1e-5, "q_lora_rank": 768, "kv_lora_rank": 512, "qk_nope_head_dim": 192,
    "qk_rope_head_dim": 64, "v_head_dim": 256, "first_k_dense_replace": 1,
    "moe_intermediate_size": 1536, "n_routed_experts": 64, "n_shared_experts": 1,
    "num_experts_per_tok": 4, "n_group": 1, "topk_group": 1, "routed_scaling_factor": 1.8})";

constexpr char kGroups[] = "expert_group_count";
constexpr char kGroupsUsed[] = "expert_group_used_count";
constexpr char kScale[] = "expert_weights_scale";

std::string TextOf(const Metadata& header, const char* key) {
  return header.GetString(key).value_or("");
}

bool Chooses(SettingReader& in, int chosen, int experts) {
  return in.Count("expert_count", kSmallCount.OrZero(), 0) == experts &&
         in.Count("expert_used_count", kSmallCount) == chosen;
}

void InferGroups(SettingReader& in, int groups, int used) {
  in.Infer(kGroups, groups);
  if (in.Count(kGroups, kSmallCount.OrZero(), 0) == groups) in.Infer(kGroupsUsed, used);
}

void DemandGroups(SettingReader& in, const char* groups, const char* used) {
  in.Demand(kGroups,
            "this model may or may not choose its experts by groups (n_group and topk_group, which "
            "are 1 if it does not)",
            {{kGroups, groups}, {kGroupsUsed, used}});
}

// It has the sizes, the tokenizer and the YaRN factor of Kimi-K2-0905, but can see pictures.
bool IsKimiK25OrLater(const Metadata& header) {
  if (absl::StrContains(TextOf(header, "tokenizer.chat_template"), "<|media_begin|>")) return true;
  const std::string name = absl::StrReplaceAll(
      absl::AsciiStrToLower(TextOf(header, "general.name")), {{"_", "."}, {"k25", "k2.5"}});
  for (char minor = '5'; minor <= '9'; ++minor) {
    const size_t at = name.find(std::string("k2.") + minor);
    // Not a size, as in Kimi_K2_519B.
    if (at != name.npos && !absl::ascii_isdigit(name[at + 4])) return true;
  }
  return false;
}

// No Kimi has groups, however many of its experts were pruned.
void InferKimi(const Metadata& header, SettingReader& in) {
  if (in.Text(gguf::kRopeScaling, "") == "yarn" &&
      (in.PositiveOrZero(gguf::kRopeFactor) == 32 || !IsKimiK25OrLater(header))) {
    in.Infer("rope.scaling.yarn_beta_fast", 1.0);
  }
  if (!Chooses(in, 8, 384)) return;
  in.Infer(gguf::kRopeBase, 5e4);
  in.Infer(gguf::kNormalizeExperts, true);
  in.Infer(kScale, 2.827);
}

void InferOmissions(const Checkpoint& checkpoint, SettingReader& in, const Settings& s) {
  if (!gguf::HasExperts(in)) return;
  const bool biased = gguf::HasChoiceBias(checkpoint);
  const bool sigmoid = biased && in.Count("expert_gating_func", kSmallCount.OrZero(), 0) != 1;
  // Of the published models, only the large V2 and V3 have groups. A model with their attention
  // and other experts was pruned or merged, and may have kept them.
  const bool large = s.layers[0].heads == 128;
  if (gguf::UsesTokenizer(checkpoint, "kimi-k2")) {
    InferKimi(checkpoint.metadata, in);
  } else if (sigmoid &&
             gguf::UsesTokenizer(checkpoint, "joyai-llm")) {  // V3's counts, from other makers.
    DemandGroups(in, "1", "1");
  } else if (sigmoid && Chooses(in, 8, 256)) {  // V3, R1 and their successors.
    InferGroups(in, 8, 4);
    in.Infer(gguf::kNormalizeExperts, true);
    in.Infer(kScale, 2.5);
  } else if (!biased && Chooses(in, 6, 160)) {  // V2, V2.5 and Coder-V2.
    InferGroups(in, 8, 3);
    in.Infer(kScale, 16.0);
  } else if (large) {
    DemandGroups(in, "8", biased ? "4" : "3");
  }
  if (sigmoid) in.Demand(kScale, "models of this kind differ in it", {{kScale, "2.5"}});
}

void ReadGguf(const Checkpoint& checkpoint, SettingReader& in, Settings& s) {
  InferOmissions(checkpoint, in, s);
  // DeepSeek's own models have the default.
  if (!gguf::UsesTokenizer(checkpoint, "deepseek-llm") &&
      !gguf::UsesTokenizer(checkpoint, "deepseek-v3")) {
    gguf::DemandRopeBase(in, "1000000");
  }
  s.pairing = RopePairing::kAdjacent;
  gguf::ReadLatentAttention(in, s);
  gguf::ReadExperts(checkpoint, in, /*normalize=*/false, s);
}

void ReadV2(SettingReader& in, Settings& s) {
  if (in.Flag("rope_interleave", true)) s.pairing = RopePairing::kAdjacent;
  config::ReadLatentAttention(in, s);
  config::ReadGroupedExperts(in, /*v3=*/false, s);
}

void ReadV3(SettingReader& in, Settings& s) {
  if (config::FlagOrNull(in, "rope_interleave", true)) s.pairing = RopePairing::kAdjacent;
  config::ReadLatentAttention(in, s);
  config::ReadGroupedExperts(in, /*v3=*/true, s);
}

}  // namespace

Family DeepSeekFamily() {
  return {.architectures = {{"deepseek2", ReadGguf}},
          .model_types = {{"deepseek_v2", "deepseek2", kV2Defaults, ReadV2},
                          {"deepseek_v3", "deepseek2", kV3Defaults, ReadV3},
                          {"kimi_k2", "deepseek2", kV3Defaults, ReadV3},
                          {"kimi_k25", "deepseek2", kV3Defaults, ReadV3},
                          {"glm4_moe_lite", "deepseek2", kGlmFlashDefaults, ReadV3}}};
}

}  // namespace shoal
