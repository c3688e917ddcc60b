// GLM-5.3-Flash: Kimi's delta attention and indexed latent attention without RoPE, on mixed
// streams.

#include <memory>

#include "model/families/config_settings.h"
#include "model/families/family.h"
#include "model/families/gguf_settings.h"
#include "model/families/indexed_layers.h"
#include "model/families/mixed_streams.h"
#include "model/layers/kimi_delta.h"

namespace shoal {
namespace {

namespace config = config_settings;
namespace gguf = gguf_settings;

constexpr char kDefaults[] = R"({
    "vocab_size": 154880, "intermediate_size": 12288, "num_hidden_layers": 45,
    "num_attention_heads": 64, "max_position_embeddings": 1048576, "rms_norm_eps": 1e-5,
    "num_nextn_predict_layers": 1, "q_lora_rank": 1536, "kv_lora_rank": 512, "qk_rope_head_dim": 0,
    "qk_nope_head_dim": 256, "v_head_dim": 256, "first_k_dense_replace": 3,
    "moe_intermediate_size": 2048, "n_routed_experts": 288, "n_shared_experts": 1,
    "num_experts_per_tok": 8, "n_group": 1, "topk_group": 1, "routed_scaling_factor": 2.5,
    "index_topk": 2048, "index_head_dim": 128, "index_n_heads": 32, "index_kpool": 16,
    "swiglu_limit": 10, "linear_head_dim": 128, "linear_num_heads": 64,
    "linear_conv_kernel_dim": 4, "linear_lower_bound": -5})";

constexpr TensorName kQkv[] = {tensor_names::kQuery, tensor_names::kKey, tensor_names::kValue};
constexpr TensorName kTaps[] = {{"ssm_conv1d_q.weight", "self_attn.q_conv1d.weight"},
                                {"ssm_conv1d_k.weight", "self_attn.k_conv1d.weight"},
                                {"ssm_conv1d_v.weight", "self_attn.v_conv1d.weight"}};
constexpr TensorName kBetas = {"ssm_beta.weight", "self_attn.b_proj.weight"};
constexpr TensorName kDecayBias = {"ssm_dt.bias", "self_attn.dt_bias"};
constexpr TensorName kDecayScale = {"ssm_a", "self_attn.A_log"};
constexpr TensorName kHeadNorm = {"ssm_norm.weight", "self_attn.o_norm.weight"};

constexpr CountRange kKeyDims = {1, kMostDeltaKeyDim};
constexpr CountRange kTapCounts = {2, kMostConvTaps};

struct Layers {
  LayerSpec operator()(TensorFinder& find, const Settings& s, int layer_index) const {
    LayerSpec layer;
    if (s.layers[layer_index].heads == 0) {
      layer.mixer = std::make_shared<KimiDelta>(FindDelta(find, s));
    } else {
      MlaSpec mla = index.FindIndexedMla(find, s, layer_index, {});
      mla.inner_epsilon = static_cast<float>(s.norm_epsilon);
      layer.mixer = std::make_shared<Mla>(std::move(mla));
    }
    layer.ffn = FindPlainFfn(find, s, s.layers[layer_index]);
    if (!layer.ffn) find.Fail("a layer has no FFN");
    if (s.streams > 1) streams.Connect(find, s, layer);  // The prediction layer has one.
    return layer;
  }

  KimiDeltaSpec FindDelta(TensorFinder& find, const Settings& s) const {
    KimiDeltaSpec net = delta;
    const int channels = net.heads * net.head_dim;
    const auto low_rank = [&](const TensorName& part) {
      return KimiDeltaSpec::LowRank{
          find.Matrix(PrefixedName(part, {"a.weight", "a_proj.weight"}), net.head_dim, s.width),
          find.Matrix(PrefixedName(part, {"b.weight", "b_proj.weight"}), channels, net.head_dim)};
    };
    net.norm = find.Vector(tensor_names::kAttentionNorm, s.width);
    for (int i = 0; i < net.qkv.size(); ++i) {
      net.qkv[i] = {find.Matrix(kQkv[i], channels, s.width),
                    find.Flattened(kTaps[i], {1, channels, 1, net.taps})};
    }
    net.betas = find.Unquantized(kBetas, net.heads, s.width);
    net.decays = low_rank({"ssm_f_", "self_attn.f_"});
    net.gates = low_rank({"ssm_g_", "self_attn.g_"});
    net.decay_bias = find.Vector(kDecayBias, channels);
    net.decay_scale = find.Vector(kDecayScale, net.heads);
    if (!find.is_gguf()) net.decay_scale.values = TensorRef::Values::kNegatedExp;
    net.output_norm = find.Vector(kHeadNorm, net.head_dim);
    net.output = find.Matrix(tensor_names::kAttentionOutput, s.width, channels);
    return net;
  }

  MixedStreamsSettings streams;
  KimiDeltaSpec delta;  // Without its tensors.
  IndexSettings index;
};

float ReadDecayBound(SettingReader& in, const std::string& key) {
  const double bound = in.Uniform(key);
  in.RefuseUnless(bound <= 0 && bound > -1e6, key);
  return static_cast<float>(bound);
}

void Finish(const Layers& layers, Settings& s) {
  s.find_layer = layers;
  s.find_ends = [](TensorFinder& /*find*/, const Settings& /*s*/, ModelSpec& spec) {
    spec.head = std::make_shared<MeanOfStreams>();
  };
}

void ReadGguf(const Checkpoint& checkpoint, SettingReader& in, Settings& s) {
  constexpr char kGroup[] = "attention.indexer.kpool";
  constexpr char kTail[] = "attention.indexer.kpool_select_tail";
  gguf::ReadLatentAttention(in, s);
  gguf::ReadExperts(checkpoint, in, /*normalize=*/true, s);
  gguf::ReadFfnLimit(in, s);
  in.RefuseUnless(s.rope.dims == 0, "rope.dimension_count");
  in.RefuseUnless(in.Flag(kTail, true), kTail);
  Layers layers{
      MixedStreamsSettings::FromGguf(in, s),
      {s.layers[0].heads, in.Count("kda.head_dim", kKeyDims),
       in.Count("ssm.conv_kernel", kTapCounts), ReadDecayBound(in, "kda.gate_lower_bound")},
      IndexSettings::FromGguf(in, s, {kGroup, in.Count(kGroup, kSmallCount)})};
  in.RefuseUnless(layers.delta.heads > 0, "attention.head_count");
  for (LayerSettings& layer : s.layers) layer.heads = layer.kv_heads == 0 ? 0 : layer.heads;
  layers.index.ReadGgufSharing(in, /*period=*/1, /*offset=*/0, s);
  Finish(layers, s);
}

void ReadConfig(SettingReader& in, Settings& s) {
  config::ReadLatentAttention(in, s);
  config::ReadGroupedExperts(in, /*v3=*/true, s);
  s.activation = FfnActivation::kLimitedSilu;
  s.ffn_limit = in.Positive("swiglu_limit");
  in.RefuseUnless(s.rope.dims == 0, "qk_rope_head_dim");
  for (const char* key : {"index_kpool_always_select_tail", "mhc"})
    in.RefuseUnless(in.Flag(key, true), key);
  const auto key = [&](const char* plain, const std::string& grouped) {
    return in.Has("linear_attn_config." + grouped) ? "linear_attn_config." + grouped : plain;
  };
  Layers layers{
      MixedStreamsSettings::FromConfig(in, s),
      {in.Count(key("linear_num_heads", "num_heads"), kSmallCount),
       in.Count(key("linear_head_dim", "head_dim"), kKeyDims),
       in.Count(key("linear_conv_kernel_dim", "short_conv_kernel_size"), kTapCounts),
       ReadDecayBound(in, key("linear_lower_bound", "gate_lower_bound"))},
      IndexSettings::Read(in, s, {}, {"index_kpool", in.Count("index_kpool", kSmallCount)})};
  in.RefuseUnless(in.Flag("linear_attn_config.safe_gate", true), "linear_attn_config.safe_gate");
  for (int i = 0; i < s.layers.size(); ++i) {
    const int type = config::ReadLayerType(
        in, "layer_types", i,
        {"linear_attention", "indexed_attention", "deepseek_sparse_attention", "full_attention"},
        i % 4 == 3 ? 1 : 0);
    if (type == 0) s.layers[i].heads = 0;
  }
  layers.index.ReadConfigSharing(in, s);
  Finish(layers, s);
}

}  // namespace

Family Glm5NextFamily() {
  return {.architectures = {{"glm5-next", ReadGguf}},
          .model_types = {{"glm5_next", "glm5-next", kDefaults, ReadConfig},
                          {"glm5_next_text", "glm5-next", kDefaults, ReadConfig}}};
}

}  // namespace shoal
