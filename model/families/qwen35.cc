// Qwen3-Next, and Qwen3.5 to 3.8: gated delta nets, with gated attention in every few layers.

#include "model/families/config_settings.h"
#include "model/families/delta_net_layers.h"
#include "model/families/family.h"

namespace shoal {
namespace {

constexpr char kDenseDefaults[] = R"({
    "vocab_size": 248320, "intermediate_size": 12288, "num_attention_heads": 16,
    "num_key_value_heads": 4, "max_position_embeddings": 32768})";
constexpr char kMoeDefaults[] = R"({
    "vocab_size": 248320, "hidden_size": 2048, "intermediate_size": 512, "num_hidden_layers": 40,
    "num_attention_heads": 16, "num_key_value_heads": 2, "max_position_embeddings": 32768,
    "num_experts": 256, "num_experts_per_tok": 8})";
constexpr char kNextDefaults[] = R"({
    "vocab_size": 151936, "hidden_size": 2048, "intermediate_size": 5632, "num_hidden_layers": 48,
    "num_attention_heads": 16, "num_key_value_heads": 2, "max_position_embeddings": 32768,
    "num_experts": 512, "num_experts_per_tok": 10})";

void ReadGgufNext(const Checkpoint& checkpoint, SettingReader& in, Settings& s) {
  s.find_layer = DeltaNetLayers::FromGguf(checkpoint, in, /*reordered=*/false, s);
}

// Its converter reorders the value heads.
void ReadGguf35(const Checkpoint& checkpoint, SettingReader& in, Settings& s) {
  s.find_layer = DeltaNetLayers::FromGguf(checkpoint, in, /*reordered=*/true, s);
}

void ReadDense(SettingReader& in, Settings& s) {
  s.find_layer = DeltaNetLayers::FromConfig(in, /*experts=*/false, s);
}
void ReadMoe(SettingReader& in, Settings& s) {
  s.find_layer = DeltaNetLayers::FromConfig(in, /*experts=*/true, s);
}

void ReadNext(SettingReader& in, Settings& s) {
  ReadMoe(in, s);
  s.routing.normalize = config_settings::FlagOrNull(in, "norm_topk_prob", true);
}

}  // namespace

Family Qwen35Family() {
  return {.architectures = {{"qwen35", ReadGguf35},
                            {"qwen35moe", ReadGguf35},
                            {"qwen3next", ReadGgufNext}},
          .model_types = {{"qwen3_5", "qwen35", kDenseDefaults, ReadDense},
                          {"qwen3_5_text", "qwen35", kDenseDefaults, ReadDense},
                          {"qwen3_5_moe", "qwen35moe", kMoeDefaults, ReadMoe},
                          {"qwen3_5_moe_text", "qwen35moe", kMoeDefaults, ReadMoe},
                          {"qwen3_next", "qwen3next", kNextDefaults, ReadNext}}};
}

}  // namespace shoal
