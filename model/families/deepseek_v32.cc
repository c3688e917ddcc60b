// DeepSeek-V3.2 and GLM-5: latent attention to the tokens that an indexer chooses.

#include <memory>

#include "model/families/config_settings.h"
#include "model/families/family.h"
#include "model/families/gguf_settings.h"
#include "model/families/indexed_layers.h"

namespace shoal {
namespace {

namespace config = config_settings;
namespace gguf = gguf_settings;

constexpr char kSharedDefaults[] = R"({
    "kv_lora_rank": 512, "qk_rope_head_dim": 64, "first_k_dense_replace": 3,
    "moe_intermediate_size": 2048, "n_routed_experts": 256, "n_shared_experts": 1,
    "num_experts_per_tok": 8, "routed_scaling_factor": 2.5, "index_topk": 2048,
    "index_head_dim": 128})";
constexpr char kDeepSeekDefaults[] = R"({
    "vocab_size": 129280, "hidden_size": 7168, "intermediate_size": 18432, "num_hidden_layers": 61,
    "num_attention_heads": 128, "max_position_embeddings": 163840, "num_nextn_predict_layers": 1,
    "q_lora_rank": 1536, "qk_nope_head_dim": 128, "v_head_dim": 128, "n_group": 8, "topk_group": 4,
    "index_n_heads": 64})";
constexpr char kGlmDefaults[] = R"({
    "vocab_size": 154880, "hidden_size": 6144, "intermediate_size": 12288, "num_hidden_layers": 78,
    "num_attention_heads": 64, "max_position_embeddings": 202752, "num_nextn_predict_layers": 1,
    "rms_norm_eps": 1e-5, "q_lora_rank": 2048, "qk_nope_head_dim": 192, "v_head_dim": 256,
    "n_group": 1, "topk_group": 1, "index_n_heads": 32})";

void UseIndexers(const IndexSettings& index, RopePairing pairing, Settings& s) {
  s.pairing = RopePairing::kAdjacent;
  s.find_layer = [=](TensorFinder& find, const Settings& settings, int layer) {
    return LayerSpec{std::make_shared<Mla>(index.FindIndexedMla(find, settings, layer,
                                                                {.rope = 0, .pairing = pairing})),
                     FindPlainFfn(find, settings, settings.layers[layer])};
  };
}

IndexSettings ReadGguf(const Checkpoint& checkpoint, SettingReader& in, Settings& s) {
  gguf::ReadLatentAttention(in, s);
  gguf::ReadExperts(checkpoint, in, /*normalize=*/true, s);
  return IndexSettings::FromGguf(in, s);
}

void ReadDeepSeekGguf(const Checkpoint& checkpoint, SettingReader& in, Settings& s) {
  in.Demand("expert_group_count", "this model chooses its experts by groups",
            {{"expert_group_count", "8"}, {"expert_group_used_count", "4"}});
  UseIndexers(ReadGguf(checkpoint, in, s), RopePairing::kHalves, s);
}

void ReadGlmGguf(const Checkpoint& checkpoint, SettingReader& in, Settings& s) {
  gguf::DemandRopeBase(in, "1000000");
  IndexSettings index = ReadGguf(checkpoint, in, s);
  // Early files of GLM-5.2, the first with this context, do not say that it shares selections.
  index.ReadGgufSharing(in, /*period=*/s.context >= 1 << 20 ? 4 : 1, /*offset=*/3, s);
  UseIndexers(index, RopePairing::kAdjacent, s);
}

IndexSettings ReadConfig(SettingReader& in, Settings& s) {
  in.AddDefaults(kSharedDefaults);
  in.RefuseUnless(in.Flag("rope_interleave", true), "rope_interleave");
  config::ReadLatentAttention(in, s);
  config::ReadGroupedExperts(in, /*v3=*/true, s);
  for (int i = 0; i < s.layers.size(); ++i) {
    config::ReadLayerType(in, "layer_types", i,
                          {"indexed_attention", "deepseek_sparse_attention", "full_attention"}, 0);
  }
  return IndexSettings::Read(in, s, {});
}

void ReadDeepSeek(SettingReader& in, Settings& s) {
  UseIndexers(ReadConfig(in, s), RopePairing::kHalves, s);
}

void ReadGlm(SettingReader& in, Settings& s) {
  IndexSettings index = ReadConfig(in, s);
  index.ReadConfigSharing(in, s);
  in.RefuseUnless(in.Flag("indexer_rope_interleave", true), "indexer_rope_interleave");
  UseIndexers(index, RopePairing::kAdjacent, s);
}

}  // namespace

Family DeepSeekV32Family() {
  return {.architectures = {{"deepseek32", ReadDeepSeekGguf}, {"glm-dsa", ReadGlmGguf}},
          .model_types = {{"deepseek_v32", "deepseek32", kDeepSeekDefaults, ReadDeepSeek},
                          {"glm_moe_dsa", "glm-dsa", kGlmDefaults, ReadGlm}}};
}

}  // namespace shoal
