#include "model/families/delta_net_layers.h"

#include "absl/strings/str_cat.h"
#include "model/families/config_settings.h"
#include "model/families/gguf_settings.h"
#include "model/families/qwen_towers.h"

namespace shoal {
namespace {

namespace config = config_settings;
namespace gguf = gguf_settings;

constexpr char kSharedDefaults[] = R"({
    "head_dim": 256, "partial_rotary_factor": 0.25, "linear_conv_kernel_dim": 4,
    "linear_key_head_dim": 128, "linear_value_head_dim": 128, "linear_num_key_heads": 16,
    "linear_num_value_heads": 32,
    "moe_intermediate_size": 512, "shared_expert_intermediate_size": 512})";

constexpr TensorName kQkv = {"attn_qkv.weight", "linear_attn.in_proj_qkv.weight"};
constexpr TensorName kGate = {"attn_gate.weight", "linear_attn.in_proj_z.weight"};
constexpr TensorName kQkvThenGate = {"attn_qkv_gate.weight", ""};
constexpr TensorName kQkvAndGateByHead = {"ssm_in.weight", "linear_attn.in_proj_qkvz.weight"};
constexpr TensorName kBetas = {"ssm_beta.weight", "linear_attn.in_proj_b.weight"};
constexpr TensorName kDecays = {"ssm_alpha.weight", "linear_attn.in_proj_a.weight"};
constexpr TensorName kBetasThenDecays = {"ssm_beta_alpha.weight", ""};
constexpr TensorName kBetasAndDecaysByHead = {"ssm_ba.weight", "linear_attn.in_proj_ba.weight"};
constexpr TensorName kTaps = {"ssm_conv1d.weight", "linear_attn.conv1d.weight"};
constexpr TensorName kDecayBias = {"ssm_dt.bias|ssm_dt", "linear_attn.dt_bias"};
constexpr TensorName kDecayScale = {"ssm_a", "linear_attn.A_log"};
constexpr TensorName kHeadNorm = {"ssm_norm.weight", "linear_attn.norm.weight"};
constexpr TensorName kOutput = {"ssm_out.weight", "linear_attn.out_proj.weight"};
constexpr TensorName kSharedGate = {"ffn_gate_inp_shexp.weight", "mlp.shared_expert_gate.weight"};
constexpr tensor_names::Ffn kShared = {
    {"ffn_gate_shexp.weight", "mlp.shared_expert.gate_proj.weight"},
    {"ffn_up_shexp.weight", "mlp.shared_expert.up_proj.weight"},
    {"ffn_down_shexp.weight", "mlp.shared_expert.down_proj.weight"}};

constexpr RopeSections kDefaultSections = {{11, 11, 10}, /*interleaved=*/true};
constexpr CountRange kKeyDims = {1, kMostDeltaKeyDim};
constexpr CountRange kTapCounts = {2, kMostConvTaps};

std::vector<int> RecurrentByInterval(SettingReader& in, const Settings& s) {
  const int interval = in.Count("full_attention_interval", kSmallCount, 4);
  std::vector<int> recurrent(s.layers.size());
  for (int i = 0; i < recurrent.size(); ++i) recurrent[i] = (i + 1) % interval != 0;
  return recurrent;
}

// Ollama's files hold the vision tower and the prediction layer too.
void SkipAllButText(SettingReader& in, Settings& s) {
  for (const char* key : {"vision.", "image_token_id", "video_token_id", "vision_start_token_id",
                          "vision_end_token_id"}) {
    in.Ignore(key);
  }
  in.Ignore("mrope_sections");
  s.skipped_tensors = {"v.", "mm.", "mtp."};
}

}  // namespace

DeltaNetLayers DeltaNetLayers::FromGguf(const Checkpoint& checkpoint, SettingReader& in,
                                        bool reordered, Settings& s) {
  SkipAllButText(in, s);
  ReadQwenVision(in, /*gguf=*/true, kDefaultSections, s);
  const HeadSharing sharing =
      in.Flag("ssm.v_head_reordered", reordered) ? HeadSharing::kTiled : HeadSharing::kGrouped;
  gguf::DemandRopeBase(in, "10000000");
  in.Infer("rope.dimension_count", s.head_dim / 4);
  gguf::ReadAttention(in, s);
  s.head_norms = Presence::kRequired;
  gguf::ReadExperts(checkpoint, in, /*normalize=*/true, s);

  const int value_heads = in.Count("ssm.time_step_rank", kSmallCount);
  const int value_width = in.Count("ssm.inner_size", kSize);
  DeltaNetLayers layers{{in.Count("ssm.group_count", kSmallCount), value_heads,
                         in.Count("ssm.state_size", kKeyDims), value_width / value_heads, sharing},
                        in.Count("ssm.conv_kernel", kTapCounts),
                        RecurrentByInterval(in, s)};
  if (value_width % value_heads != 0) in.Refuse("ssm.inner_size");
  if (value_heads % layers.shape.key_heads != 0) in.Refuse("ssm.group_count");
  if (const char* key = "attention.recurrent_layers"; in.Has(key)) {
    layers.recurrent = in.PerLayer(key, s.layers.size() + s.draft_layers, {0, 1});
  }
  for (int i = 0; i < s.layers.size(); ++i) {
    if (layers.recurrent[i] != 0) s.layers[i].heads = 0;  // Ollama gives these no KV heads.
  }
  if (s.experts > 0) layers.shared_ffn = in.Count("expert_shared_feed_forward_length", kSize);
  return layers;
}

DeltaNetLayers DeltaNetLayers::FromConfig(SettingReader& in, bool experts, Settings& s) {
  in.AddDefaults(kSharedDefaults);
  ReadQwenVision(in, /*gguf=*/false, kDefaultSections, s);
  config::ReadAttention(in, s, /*partial_rope=*/true);
  if (!in.Flag("attn_output_gate", true)) in.Refuse("attn_output_gate");
  s.head_norms = Presence::kRequired;
  s.zero_centered_norms = true;
  s.skipped_tensors = {"mtp.", "model.mtp."};
  s.prediction_prefixes = {"mtp.", "model.mtp."};

  DeltaNetLayers layers{
      {in.Count("linear_num_key_heads", kSmallCount),
       in.Count("linear_num_value_heads", kSmallCount), in.Count("linear_key_head_dim", kKeyDims),
       in.Count("linear_value_head_dim", kSmallCount)},
      in.Count("linear_conv_kernel_dim", kTapCounts),
      RecurrentByInterval(in, s)};
  if (layers.shape.value_heads % layers.shape.key_heads != 0) in.Refuse("linear_num_key_heads");
  for (int i = 0; i < s.layers.size(); ++i) {
    const int type = config::ReadLayerType(
        in, "layer_types", i, {"full_attention", "linear_attention", "indexed_attention"},
        layers.recurrent[i]);
    layers.recurrent[i] = type == 1;
  }
  if (experts) {
    config::ReadExperts(in, "num_experts", "moe_intermediate_size", s);
    layers.shared_ffn = in.Count("shared_expert_intermediate_size", kSize);
  }
  return layers;
}

DeltaNetSpec DeltaNetLayers::FindDeltaNet(TensorFinder& find, const Settings& s) const {
  DeltaNetSpec net{
      .shape = shape, .taps = taps, .norm = FindInputNorm(find, s, tensor_names::kAttentionNorm)};
  const int channels = net.channels();
  const int values = net.value_width();
  const int heads = shape.value_heads;
  if (find.Has(kQkvAndGateByHead)) {
    net.qkv = find.Matrix(kQkvAndGateByHead, channels + values, s.width);
  } else if (find.Has(kQkvThenGate)) {
    const TensorRef both = find.Matrix(kQkvThenGate, channels + values, s.width);
    net.qkv = RowsOf(both, 0, channels);
    net.gate = RowsOf(both, channels, values);
  } else {
    net.qkv = find.Matrix(kQkv, channels, s.width);
    net.gate = find.Matrix(kGate, values, s.width);
  }
  if (find.Has(kBetasAndDecaysByHead)) {
    net.betas = find.Unquantized(kBetasAndDecaysByHead, 2 * heads, s.width);
  } else if (find.Has(kBetasThenDecays)) {
    const TensorRef both = find.Unquantized(kBetasThenDecays, 2 * heads, s.width);
    net.betas = RowsOf(both, 0, heads);
    net.decays = RowsOf(both, heads, heads);
  } else {
    net.betas = find.Unquantized(kBetas, heads, s.width);
    net.decays = find.Unquantized(kDecays, heads, s.width);
  }
  net.convolution = find.is_gguf() ? find.Flattened(kTaps, {channels, taps})
                                   : find.Flattened(kTaps, {channels, 1, taps});
  net.decay_bias = find.Vector(kDecayBias, heads);
  net.decay_scale = find.Vector(kDecayScale, heads);
  if (!find.is_gguf()) net.decay_scale.values = TensorRef::Values::kNegatedExp;
  net.output_norm = find.Vector(kHeadNorm, shape.value_dim);
  net.output = find.Matrix(kOutput, s.width, values);
  return net;
}

std::shared_ptr<const Module> DeltaNetLayers::FindFfnOf(TensorFinder& find, const Settings& s,
                                                        int index) const {
  if (!s.layers[index].moe) return std::make_shared<DenseFfn>(FindDense(find, s, s.layers[index]));
  MoeSpec moe = FindMoe(find, s);
  moe.shared = FindFfn(find, s, kShared, shared_ffn);
  moe.shared_gate = find.Unquantized(kSharedGate, 1, s.width);
  return std::make_shared<Moe>(std::move(moe));
}

LayerSpec DeltaNetLayers::operator()(TensorFinder& find, const Settings& s, int index) const {
  LayerSpec layer;
  if (IsRecurrent(index)) {
    layer.mixer = std::make_shared<DeltaNet>(FindDeltaNet(find, s));
  } else {
    layer.mixer = std::make_shared<Gqa>(FindGqa(find, s, s.layers[index], {.gated = true}));
  }
  layer.ffn = FindFfnOf(find, s, index);
  return layer;
}

}  // namespace shoal
