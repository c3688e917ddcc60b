#include "model/families/gguf_settings.h"

#include <algorithm>
#include <cmath>

#include "absl/strings/str_cat.h"
#include "model/families/tensor_names.h"

namespace shoal::gguf_settings {
namespace {

void ReadYarn(SettingReader& in, Settings& s) {
  RopeSettings& rope = s.rope;
  rope.scaling = RopeSettings::Scaling::kYarn;
  rope.fast_turns = in.Positive("rope.scaling.yarn_beta_fast", rope.fast_turns);
  rope.slow_turns = in.Positive("rope.scaling.yarn_beta_slow", rope.slow_turns);
  rope.whole_pair_bounds = in.Flag("rope.scaling.yarn_truncate", true);
  // GGUF stores DeepSeek's mscale_all_dim divided by ten.
  const double strength = 10 * in.PositiveOrZero("rope.scaling.yarn_log_multiplier");
  if (strength == 0) {
    rope.magnitude = YarnGain(rope.factor);
  } else if (s.latent) {
    s.attention_scale *= YarnGain(rope.factor, strength) * YarnGain(rope.factor, strength);
  } else if (s.rope.plain_multiplier) {
    rope.magnitude = YarnGain(rope.factor) / YarnGain(rope.factor, strength / 10);
  } else {
    in.Refuse("rope.scaling.yarn_log_multiplier");
  }
  // The converter writes this key for a config's attention_factor, which replaces a gain above 1,
  // and also for its attn_factor, which is 1 or less and which transformers ignores.
  const double stated_gain = in.PositiveOrZero("rope.scaling.yarn_attn_factor");
  if (stated_gain > 1) rope.magnitude = stated_gain;
}

void ReadRope(SettingReader& in, Settings& s) {
  RopeSettings& rope = s.rope;
  rope.dims = in.Count("rope.dimension_count", kSmallCount.OrZero(), s.head_dim);
  rope.base = in.Positive(kRopeBase, 1e4);
  const double factor = in.PositiveOrZero(
      in.Has("rope.scale_linear") && !in.Has("rope.scaling.factor") ? "rope.scale_linear"
                                                                    : "rope.scaling.factor");
  for (const char* key : {"rope.scaling.attn_factor", "rope.scaling.yarn_ext_factor"}) {
    if (in.Positive(key, 1) != 1) in.Refuse(key);
  }
  for (const char* key : {"beta_fast", "beta_slow", "truncate", "log_multiplier", "attn_factor"}) {
    in.Ignore(absl::StrCat("rope.scaling.yarn_", key));
  }
  const std::string type = in.Text("rope.scaling.type", "linear");
  if (type != "none" && type != "linear" && type != "yarn" && type != "llama3")
    in.Refuse("rope.scaling.type");
  rope.original_context = in.Count("rope.scaling.original_context_length", kPositions,
                                   type == "llama3" ? 8192 : s.context);
  if (type == "none" || factor == 0) return;
  rope.factor = factor;
  if (type == "yarn") {
    ReadYarn(in, s);
  } else if (type == "llama3") {  // No converter writes this; it stands for a lost tensor.
    rope.scaling = RopeSettings::Scaling::kLlama3;
    rope.fast_turns = 4;
  } else {
    rope.scaling = RopeSettings::Scaling::kLinear;
  }
}

void ReadScores(SettingReader& in, Settings& s) {
  s.attention_scale = in.PositiveOrZero("attention.scale");
  if (s.attention_scale == 0) s.attention_scale = 1 / std::sqrt(s.head_dim);
  if (!in.Flag("attention.causal", true)) in.Refuse("attention.causal");
  ReadRope(in, s);
}

}  // namespace

void ReadAttention(SettingReader& in, Settings& s) {
  if (in.Count("attention.value_length", kSmallCount, s.head_dim) != s.head_dim) {
    in.Refuse("attention.value_length");
  }
  s.qkv_bias = s.output_bias = s.head_norms = Presence::kOptional;
  ReadScores(in, s);
}

void ReadLatentAttention(SettingReader& in, Settings& s) {
  const int value_dim = in.Count("attention.value_length", kSmallCount, s.head_dim);
  s.latent =
      LatentSettings{.query_rank = in.Count("attention.q_lora_rank", kSize.OrZero(), 0),
                     .latent_dim = in.Count("attention.kv_lora_rank", kSmallCount),
                     .value_dim = in.Count("attention.value_length_mla", kSmallCount, value_dim),
                     .split_up_projection = in.Has("attention.key_length_mla")};
  s.head_dim = in.Count("attention.key_length_mla", kSmallCount, s.head_dim);
  ReadScores(in, s);
}

void ReadWindows(SettingReader& in, int period, Settings& s) {
  const std::string key = "attention.sliding_window_pattern";
  const int window = in.Count(kWindow, kPositions.OrZero(), 0);
  const bool listed = in.Has(key) && std::holds_alternative<std::vector<int64_t>>(*in.Find(key));
  const std::vector<int> windowed =
      listed ? in.PerLayer(key, s.layers.size() + s.draft_layers, {0, 1}) : std::vector<int>();
  if (!listed) period = in.Count(key, kSmallCount.OrZero(), period);
  for (int i = 0; i < s.layers.size(); ++i) {
    if (listed ? windowed[i] != 0 : period == 0 || (i + 1) % period != 0)
      s.layers[i].window = window;
  }
}

void ReadExperts(const Checkpoint& checkpoint, SettingReader& in, bool normalize, Settings& s) {
  constexpr int kSoftmaxGating = 1;
  constexpr int kSigmoidGating = 2;
  constexpr int kRootSoftplusGating = 4;
  const bool biased = HasChoiceBias(checkpoint);
  s.experts = in.Count("expert_count", kSmallCount.OrZero(), 0);
  if (s.experts == 0) return;
  s.expert_ffn = in.Count("expert_feed_forward_length", kSize, s.layers[0].ffn);
  s.shared_experts = in.Count("expert_shared_count", kSmallCount.OrZero(), 0);
  s.choice_bias = biased ? Presence::kRequired : Presence::kAbsent;
  const int dense_layers = in.Count("leading_dense_block_count", kSmallCount.OrZero(), 0);
  for (int i = dense_layers; i < s.layers.size(); ++i) s.layers[i].moe = true;

  RoutingRule& rule = s.routing;
  rule.top_k = in.Count("expert_used_count", kSmallCount);
  const int gating = in.Count("expert_gating_func", kSmallCount.OrZero(), 0);
  if (gating != 0 && gating != kSoftmaxGating && gating != kSigmoidGating &&
      gating != kRootSoftplusGating)
    in.Refuse("expert_gating_func");
  // A file converted from a config without scoring_func does not say, but only sigmoid has a bias.
  const bool sigmoid = gating == 0 ? biased : gating == kSigmoidGating;
  rule.score = sigmoid ? RoutingRule::Score::kSigmoid : RoutingRule::Score::kSoftmax;
  if (gating == kRootSoftplusGating) rule.score = RoutingRule::Score::kRootSoftplus;
  rule.group_score =
      sigmoid ? RoutingRule::GroupScore::kSumOfBestTwo : RoutingRule::GroupScore::kBest;
  // Ollama's converter has a key of its own.
  rule.normalize = in.Flag(kNormalizeExperts, in.Flag("norm_top_k_prob", normalize));
  if (const double scale = in.PositiveOrZero("expert_weights_scale"); scale != 0)
    rule.scale = scale;
  rule.groups = std::max(in.Count("expert_group_count", kSmallCount.OrZero(), 1), 1);
  const int groups_used = in.Count("expert_group_used_count", kSmallCount.OrZero(),
                                   rule.groups > 1 ? std::nullopt : std::optional(1));
  if (rule.groups > 1) rule.groups_used = groups_used;
}

void ReadFfnLimit(SettingReader& in, Settings& s) {
  s.ffn_limit = in.Uniform("swiglu_clamp_exp");
  constexpr char kShared[] = "swiglu_clamp_shexp";
  in.RefuseUnless(s.ffn_limit >= 0 && (!in.Has(kShared) || in.Uniform(kShared) == s.ffn_limit),
                  kShared);
  if (s.ffn_limit > 0) s.activation = FfnActivation::kLimitedSilu;
}

bool HasExperts(SettingReader& in) { return in.Count("expert_count", kSmallCount.OrZero(), 0) > 0; }

bool HasChoiceBias(const Checkpoint& checkpoint) {
  return std::any_of(checkpoint.tensors.begin(), checkpoint.tensors.end(), [](const auto& tensor) {
    return tensor.first.ends_with(tensor_names::kChoiceBias.gguf);
  });
}

bool UsesTokenizer(const Checkpoint& checkpoint, const char* name) {
  return checkpoint.metadata.GetString("tokenizer.ggml.pre").value_or("") == name;
}

void DemandRopeBase(SettingReader& in, const char* likeliest) {
  in.Demand(kRopeBase, "models of this kind differ in it", {{kRopeBase, likeliest}});
}

}  // namespace shoal::gguf_settings
