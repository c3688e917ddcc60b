// DeepSeek-V4: compressed attention on mixed streams. Its first layers route by the token alone.

#include <algorithm>
#include <memory>

#include "model/families/compressed_layers.h"
#include "model/families/config_settings.h"
#include "model/families/family.h"
#include "model/families/gguf_settings.h"
#include "model/families/mixed_streams.h"
#include "model/layers/token_routes.h"

namespace shoal {
namespace {

namespace config = config_settings;
namespace gguf = gguf_settings;

constexpr char kDefaults[] = R"({
    "vocab_size": 129280, "intermediate_size": 2048, "num_hidden_layers": 43,
    "num_attention_heads": 64, "num_key_value_heads": 1, "max_position_embeddings": 1048576,
    "head_dim": 512, "q_lora_rank": 1024, "partial_rotary_factor": 0.125, "sliding_window": 128,
    "o_groups": 8, "o_lora_rank": 1024, "compress_rope_theta": 160000, "index_n_heads": 64,
    "index_head_dim": 128, "index_topk": 512, "moe_intermediate_size": 2048,
    "n_routed_experts": 256, "num_experts_per_tok": 6, "routed_scaling_factor": 1.5,
    "swiglu_limit": 10, "num_hash_layers": 3, "num_nextn_predict_layers": 1})";

constexpr TensorName kTokenRoutes = {"ffn_gate_tid2eid.weight", "ffn.gate.tid2eid"};
constexpr TensorName kPictureBias = {"exp_probs_b_vl.bias", "ffn.gate.bias_vl"};

struct Layers {
  LayerSpec operator()(TensorFinder& find, const Settings& s, int index) const {
    Settings own = s;
    find.Skip(kPictureBias);
    if (index < hashed) {
      own.choice_bias = Presence::kAbsent;
      find.Skip(tensor_names::kChoiceBias);
    }
    MoeSpec moe = FindMoe(find, own);
    if (index < hashed) moe.routes_column = column + index * s.routing.top_k;
    LayerSpec layer{attention.Find(find, s, index), std::make_shared<Moe>(std::move(moe))};
    streams.Connect(find, s, layer);
    return layer;
  }

  void operator()(TensorFinder& find, const Settings& s, ModelSpec& spec) const {
    if (find.is_gguf()) find.Enter("");
    spec.head = streams.Find(find, s, {"output_hc_", "hc_head_"}, /*writes=*/false);
    if (spec.prediction_input || hashed == 0) return;
    std::vector<TensorRef> tables;
    for (int layer = 0; layer < hashed; ++layer) {
      find.EnterLayer(layer);
      tables.push_back(find.Integers(kTokenRoutes, {s.vocab, s.routing.top_k}));
    }
    spec.input = std::make_shared<TokenRoutes>(tables, s.routing.top_k, column);
  }

  MixedStreamsSettings streams;
  CompressedLayers attention;
  int hashed = 0;
  int column = 0;
};

void Finish(Layers layers, Settings& s) {
  layers.hashed = std::min<int>(layers.hashed, s.layers.size());
  layers.column = s.Carry(layers.hashed * s.routing.top_k);
  s.predicts_from_streams = true;
  s.prediction_prefixes = {"mtp.0."};
  s.skipped_tensors = {"mtp.", "vision.", "aligner.", "image_"};
  s.find_layer = layers;
  s.find_ends = layers;
}

void ReadGguf(const Checkpoint& checkpoint, SettingReader& in, Settings& s) {
  gguf::ReadExperts(checkpoint, in, /*normalize=*/true, s);
  in.RefuseUnless(s.experts > 0, "expert_count");
  in.RefuseUnless(s.routing.score == RoutingRule::Score::kRootSoftplus, "expert_gating_func");
  gguf::ReadFfnLimit(in, s);
  Finish({MixedStreamsSettings::FromGguf(in, s), CompressedLayers::FromGguf(in, s),
          in.Count("hash_layer_count", kSmallCount.OrZero(), 0)},
         s);
}

void ReadConfig(SettingReader& in, Settings& s) {
  s.experts = in.Count("n_routed_experts", kSmallCount);
  s.expert_ffn = in.Count("moe_intermediate_size", kSize);
  s.shared_experts = in.Count("n_shared_experts", {1, 1}, 1);
  s.choice_bias = Presence::kRequired;
  s.routing = {.top_k = in.Count("num_experts_per_tok", kSmallCount),
               .score = RoutingRule::Score::kRootSoftplus,
               .scale = static_cast<float>(in.Positive("routed_scaling_factor"))};
  in.RefuseUnless(in.Text("scoring_func", "sqrtsoftplus") == "sqrtsoftplus", "scoring_func");
  in.RefuseUnless(in.Flag("norm_topk_prob", true), "norm_topk_prob");
  s.activation = FfnActivation::kLimitedSilu;
  s.ffn_limit = in.Positive("swiglu_limit");
  Layers layers{MixedStreamsSettings::FromConfig(in, s), CompressedLayers::FromConfig(in, s)};
  const int stated = in.Count("num_hash_layers", kSmallCount.OrZero());
  for (int i = 0; i < s.layers.size(); ++i) {
    s.layers[i].moe = true;
    layers.hashed +=
        config::ReadLayerType(in, "mlp_layer_types", i, {"moe", "hash_moe"}, i < stated ? 1 : 0);
  }
  Finish(layers, s);
}

}  // namespace

Family DeepSeekV4Family() {
  return {.architectures = {{"deepseek4", ReadGguf}},
          .model_types = {{"deepseek_v4", "deepseek4", kDefaults, ReadConfig}}};
}

}  // namespace shoal
