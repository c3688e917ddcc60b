// GLM-4.5 to 4.7: DeepSeek-V3's experts, with plain attention.

#include "model/families/config_settings.h"
#include "model/families/family.h"
#include "model/families/gguf_settings.h"

namespace shoal {
namespace {

namespace config = config_settings;
namespace gguf = gguf_settings;

constexpr char kDefaults[] = R"({
    "vocab_size": 151552, "intermediate_size": 10944, "num_hidden_layers": 46,
    "num_attention_heads": 96, "num_key_value_heads": 8, "max_position_embeddings": 131072,
    "rms_norm_eps": 1e-5, "partial_rotary_factor": 0.5, "num_nextn_predict_layers": 1,
    "first_k_dense_replace": 1, "moe_intermediate_size": 1408, "n_routed_experts": 128,
    "n_shared_experts": 1, "num_experts_per_tok": 8, "n_group": 1, "topk_group": 1,
    "norm_topk_prob": true, "routed_scaling_factor": 1})";

void ReadGguf(const Checkpoint& checkpoint, SettingReader& in, Settings& s) {
  gguf::DemandRopeBase(in, "1000000");
  in.Infer(gguf::kNormalizeExperts, true);
  in.Infer("rope.dimension_count", s.head_dim / 2);
  gguf::ReadAttention(in, s);
  gguf::ReadExperts(checkpoint, in, /*normalize=*/false, s);
  s.choice_bias = Presence::kRequired;
}

void ReadConfig(SettingReader& in, Settings& s) {
  config::ReadAttention(in, s, /*partial_rope=*/true);
  s.output_bias = Presence::kAbsent;
  config::ReadGroupedExperts(in, /*v3=*/true, s);
}

}  // namespace

Family GlmFamily() {
  return {.architectures = {{"glm4moe", ReadGguf}},
          .model_types = {{"glm4_moe", "glm4moe", kDefaults, ReadConfig}}};
}

}  // namespace shoal
