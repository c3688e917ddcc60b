#include "model/families/config_settings.h"

#include <algorithm>
#include <cmath>

#include "absl/strings/str_cat.h"

namespace shoal::config_settings {
namespace {

Presence RequiredIf(bool condition) { return condition ? Presence::kRequired : Presence::kAbsent; }

void ReadYarn(SettingReader& in, const std::string& group, Settings& s) {
  RopeSettings& rope = s.rope;
  rope.scaling = RopeSettings::Scaling::kYarn;
  rope.factor = in.Positive(group + "factor", 1.0 * s.context / rope.original_context);
  if (const double beta = in.PositiveOrZero(group + "beta_fast"); beta != 0) rope.fast_turns = beta;
  if (const double beta = in.PositiveOrZero(group + "beta_slow"); beta != 0) rope.slow_turns = beta;
  rope.whole_pair_bounds = FlagOrNull(in, group + "truncate", true);
  // Keys of YaRN's reference code. Neither transformers nor llama.cpp reads the first two.
  in.Ignore(group + "attn_factor");
  in.Ignore(group + "finetuned");
  if (in.Positive(group + "extrapolation_factor", 1) != 1)
    in.Refuse(group + "extrapolation_factor");
  // DeepSeek's gain on whole heads, and on their rotated part.
  const double head_strength = in.PositiveOrZero(group + "mscale_all_dim");
  const double rotated_strength = in.PositiveOrZero(group + "mscale");
  const double head_gain = YarnGain(rope.factor, head_strength);
  rope.magnitude = in.Positive(group + "attention_factor",
                               head_strength != 0 && rotated_strength != 0
                                   ? YarnGain(rope.factor, rotated_strength) / head_gain
                                   : YarnGain(rope.factor));
  if (s.latent) s.attention_scale *= head_gain * head_gain;
}

// Unlike the other RoPE keys, this one wins at the top level.
int ReadOriginalContext(SettingReader& in, const std::string& nested_key, int context) {
  const std::string key = "original_max_position_embeddings";
  if (!in.Has(key)) return in.Count(nested_key, kPositions, context);
  if (in.Has(nested_key) && *in.Find(nested_key) != *in.Find(key)) in.NoteInferred(key);
  return in.Count(key, kPositions);
}

void ReadScores(SettingReader& in, bool partial_rope, Settings& s) {
  s.attention_scale = 1 / std::sqrt(s.head_dim);
  s.qkv_bias = s.output_bias = RequiredIf(in.Flag("attention_bias", false));
  s.head_norms = RequiredIf(in.Flag("use_qk_norm", false));
  if (!in.Flag("is_causal", true)) in.Refuse("is_causal");
  ReadRope(in, partial_rope, s);
}

}  // namespace

std::string FirstPresent(const SettingReader& in, std::initializer_list<std::string> keys) {
  const auto key = std::find_if(keys.begin(), keys.end(), [&](const auto& k) { return in.Has(k); });
  return key == keys.end() ? *keys.begin() : *key;
}

// Noted if the default is true, since the header's digest does not tell null from a missing key.
bool FlagOrNull(SettingReader& in, const std::string& key, bool default_value) {
  if (in.IsNull(key) && default_value) in.NoteInferred(key);
  return in.Flag(key, default_value && !in.IsNull(key));
}

// Version 5 of transformers gathers in rope_parameters what was in rope_scaling and at the top.
void ReadRope(SettingReader& in, bool partial, Settings& s, const std::string& kind) {
  const bool old_spelling = in.Has("rope_scaling.rope_type") || in.Has("rope_scaling.type");
  const std::string group = old_spelling ? "rope_scaling." : "rope_parameters." + kind;
  const auto key_of = [&](const std::string& name) {
    const std::string key = FirstPresent(in, {group + name, "rope_parameters." + name});
    return in.Has(key) ? key : name;
  };
  RopeSettings& rope = s.rope;
  rope.base = in.Positive(key_of("rope_theta"));
  const std::string share_key = key_of("partial_rotary_factor");
  const double share = in.Positive(share_key, 1);
  if (partial && in.IsNull(share_key)) in.NoteInferred(share_key);

  const std::string type_key = FirstPresent(in, {group + "rope_type", group + "type"});
  const std::string type = in.Text(type_key, "default");
  in.Ignore(group + "type");
  const bool proportional = type == "proportional";
  if (share > 1 || (share < 1 && !partial && !proportional)) in.Refuse(share_key);
  if (proportional) {
    rope.turning_share = std::min(share, 1.0);
  } else {
    rope.dims = static_cast<int>(rope.dims * std::min(share, 1.0));
  }
  const std::string original_key =
      FirstPresent(in, {group + "original_max_position_embeddings",
                        "rope_parameters.original_max_position_embeddings"});
  in.Ignore(original_key);
  if (type == "yarn" || type == "llama3") {
    rope.original_context = ReadOriginalContext(in, original_key, s.context);
  }
  if (type == "yarn") {
    ReadYarn(in, group, s);
  } else if (type == "llama3") {
    rope.scaling = RopeSettings::Scaling::kLlama3;
    rope.factor = in.Positive(group + "factor");
    rope.slow_turns = in.Positive(group + "low_freq_factor");
    rope.fast_turns = in.Positive(group + "high_freq_factor");
  } else if (type == "linear") {
    rope.scaling = RopeSettings::Scaling::kLinear;
    rope.factor = in.Positive(group + "factor");
  } else if (type != "default" && type != "mrope" && !proportional) {
    in.Refuse(type_key);
  }
  // Someone who adds rope_scaling to a newer config means it to replace the default.
  if (old_spelling && in.Text("rope_parameters.rope_type", "default") != "default") {
    in.Refuse("rope_parameters.rope_type");
  }
}

int ReadLayerType(SettingReader& in, const char* list, int layer,
                  const std::vector<std::string>& types, int fallback) {
  const std::string key = absl::StrCat(list, ".", layer);
  const auto type = std::ranges::find(types, in.Text(key, types[fallback]));
  in.RefuseUnless(type != types.end(), key);
  return type != types.end() ? static_cast<int>(type - types.begin()) : fallback;
}

void ReadAttention(SettingReader& in, Settings& s, bool partial_rope) {
  s.rope.dims = s.head_dim = in.Count("head_dim", kSmallCount, s.width / s.layers[0].heads);
  ReadScores(in, partial_rope, s);
}

void ReadLatentAttention(SettingReader& in, Settings& s) {
  s.latent = LatentSettings{.query_rank = in.Count("q_lora_rank", kSize.OrZero(), 0),
                            .latent_dim = in.Count("kv_lora_rank", kSmallCount),
                            .value_dim = in.Count("v_head_dim", kSmallCount)};
  s.rope.dims = in.Count("qk_rope_head_dim", kSmallCount.OrZero());
  s.head_dim = in.Count("qk_nope_head_dim", kSmallCount) + s.rope.dims;
  ReadScores(in, /*partial_rope=*/false, s);
}

void ReadWindows(SettingReader& in, absl::FunctionRef<bool(int layer)> windowed, Settings& s) {
  for (int i = 0; i < s.layers.size(); ++i) {
    if (ReadLayerType(in, "layer_types", i, {"full_attention", "sliding_attention"},
                      windowed(i) ? 1 : 0) == 1) {
      s.layers[i].window = in.Count("sliding_window", kPositions.OrZero(), 0);
    }
  }
}

void ReadExperts(SettingReader& in, const char* count_key, const char* size_key, Settings& s) {
  s.experts =
      in.Count(FirstPresent(in, {count_key, "num_local_experts", "num_experts"}), kSmallCount);
  s.expert_ffn = in.Count(size_key, kSize);
  s.routing.top_k = in.Count("num_experts_per_tok", kSmallCount);
  const int leading_dense = in.Count("first_k_dense_replace", kSmallCount.OrZero(), 0);
  const int step = in.Count("decoder_sparse_step", kSmallCount, 1);
  const std::span<const int64_t> dense = in.Integers("mlp_only_layers");
  for (int i = 0; i < s.layers.size(); ++i) {
    const bool sparse =
        i >= leading_dense && (i + 1) % step == 0 && std::ranges::count(dense, i) == 0;
    s.layers[i].moe =
        ReadLayerType(in, "mlp_layer_types", i, {"dense", "sparse"}, sparse ? 1 : 0) == 1;
  }
}

void ReadGroupedExperts(SettingReader& in, bool v3, Settings& s) {
  ReadExperts(in, "n_routed_experts", "moe_intermediate_size", s);
  RoutingRule& rule = s.routing;
  s.shared_experts = in.Count("n_shared_experts", kSmallCount.OrZero(), 0);
  s.choice_bias = RequiredIf(v3);
  rule.score = v3 ? RoutingRule::Score::kSigmoid : RoutingRule::Score::kSoftmax;
  rule.group_score = v3 ? RoutingRule::GroupScore::kSumOfBestTwo : RoutingRule::GroupScore::kBest;
  rule.scale = in.Positive("routed_scaling_factor");
  rule.normalize = FlagOrNull(in, "norm_topk_prob", v3);
  // For these, transformers and DeepSeek's own code would compute different things.
  if (rule.normalize && !v3) in.Refuse("norm_topk_prob");
  const std::string score = v3 ? "sigmoid" : "softmax";
  if (in.Text("scoring_func", score) != score) in.Refuse("scoring_func");
  const std::string method = in.Text("topk_method", v3 ? "noaux_tc" : "greedy");
  if (method == (v3 ? "noaux_tc" : "group_limited_greedy")) {
    rule.groups = in.Count("n_group", kSmallCount);
    rule.groups_used = in.Count("topk_group", kSmallCount);
  } else if (v3 || method != "greedy") {
    in.Refuse("topk_method");
  }
}

}  // namespace shoal::config_settings
