#include "model/families/settings.h"

#include <algorithm>
#include <utility>

#include "common/rounding.h"
#include "common/status_macros.h"
#include "model/families/setting_reader.h"

namespace shoal {
namespace {

template <typename... Pieces>
absl::Status Require(bool condition, const Pieces&... cause) {
  return condition ? absl::OkStatus() : absl::InvalidArgumentError(absl::StrCat(cause...));
}

absl::Status CheckAttention(const Settings& s) {
  SHOAL_RETURN_IF_ERROR(
      Require((s.rope.dims > 0 || s.latent) && s.rope.dims % 2 == 0 && s.rope.dims <= s.head_dim,
              "RoPE cannot rotate ", s.rope.dims, " values of a head of ", s.head_dim));
  SHOAL_RETURN_IF_ERROR(Require(s.rope.base > 1, "the RoPE base should be above 1"));
  SHOAL_RETURN_IF_ERROR(
      Require(s.rope.factor >= 1, "the RoPE scaling factor should be at least 1"));
  SHOAL_RETURN_IF_ERROR(Require(s.rope.slow_turns <= s.rope.fast_turns,
                                "the bounds of RoPE scaling are in the wrong order"));
  if (s.latent) {
    return Require(
        s.latent->latent_dim % 2 == 0 && s.rope.dims < s.head_dim,
        "latent attention needs a latent of even size, and heads larger than their rotated part");
  }
  SHOAL_RETURN_IF_ERROR(
      Require(s.head_dim % 2 == 0, "heads of the odd size ", s.head_dim, " are not supported"));
  for (int i = 0; i < s.layers.size(); ++i) {
    const LayerSettings& layer = s.layers[i];
    if (layer.heads == 0) continue;
    SHOAL_RETURN_IF_ERROR(
        Require(layer.kv_heads > 0, "layer ", i,
                " has a linear map in place of attention, which is not supported"));
    SHOAL_RETURN_IF_ERROR(Require(layer.heads % layer.kv_heads == 0, "the ", layer.heads,
                                  " heads of layer ", i, " cannot share ", layer.kv_heads,
                                  " KV heads"));
  }
  return absl::OkStatus();
}

absl::Status CheckRouting(const Settings& s) {
  const RoutingRule& rule = s.routing;
  SHOAL_RETURN_IF_ERROR(Require(rule.top_k <= s.experts, "a token cannot use ", rule.top_k, " of ",
                                s.experts, " experts"));
  if (rule.groups == 1 && rule.groups_used == 1) return absl::OkStatus();
  const int group_size = s.experts / rule.groups;
  return Require(s.experts % rule.groups == 0 && group_size >= 2 &&
                     rule.groups_used <= rule.groups && rule.top_k <= rule.groups_used * group_size,
                 "a token cannot use ", rule.top_k, " of ", s.experts, " experts from ",
                 rule.groups_used, " of ", rule.groups, " groups");
}

}  // namespace

int Settings::max_context() const {
  if (rope.scaling != RopeSettings::Scaling::kYarn) return context;
  return static_cast<int>(
      std::clamp<double>(rope.original_context * rope.factor, context, kPositions.most));
}

bool Settings::has_window() const {
  return std::ranges::any_of(layers, [&](const LayerSettings& layer) {
    return layer.window > 0 && layer.window < max_context();
  });
}

int Settings::Carry(int floats) {
  const int rounded = RoundUp<int>(floats, kDeviceAlignment / sizeof(float));
  return streams * width + std::exchange(carried, carried + rounded);
}

int Settings::AddRope(RopeSpec other) {
  other_ropes.push_back(std::move(other));
  return static_cast<int>(other_ropes.size());
}

absl::Status CheckSettings(const Settings& settings) {
  SHOAL_RETURN_IF_ERROR(CheckAttention(settings));
  return settings.experts > 0 ? CheckRouting(settings) : absl::OkStatus();
}

}  // namespace shoal
