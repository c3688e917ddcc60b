// MiniMax-M2: plain attention whose heads are normalized as one, and experts routed by sigmoid.

#include "model/families/config_settings.h"
#include "model/families/family.h"
#include "model/families/gguf_settings.h"

namespace shoal {
namespace {

namespace config = config_settings;
namespace gguf = gguf_settings;

constexpr char kDefaults[] = R"({
    "vocab_size": 200064, "hidden_size": 3072, "intermediate_size": 1536, "num_hidden_layers": 62,
    "num_attention_heads": 48, "num_key_value_heads": 8, "head_dim": 128, "rope_theta": 5e6,
    "max_position_embeddings": 196608, "num_local_experts": 256, "num_experts_per_tok": 8})";

void Finish(Settings& s) {
  s.head_norms = s.choice_bias = Presence::kRequired;
  s.whole_head_norms = true;
  s.routing.score = RoutingRule::Score::kSigmoid;
}

void ReadGguf(const Checkpoint& checkpoint, SettingReader& in, Settings& s) {
  in.Infer(gguf::kRopeBase, 5e6);
  gguf::ReadAttention(in, s);
  gguf::ReadExperts(checkpoint, in, /*normalize=*/true, s);
  Finish(s);
}

void ReadConfig(SettingReader& in, Settings& s) {
  config::ReadAttention(in, s, /*partial_rope=*/true);
  if (s.rope.dims == s.head_dim) s.rope.dims = in.Count("rotary_dim", kSmallCount, s.head_dim);
  config::ReadExperts(in, "num_local_experts", "intermediate_size", s);
  in.RefuseUnless(in.Text("scoring_func", "sigmoid") == "sigmoid", "scoring_func");
  Finish(s);
}

}  // namespace

Family MiniMaxFamily() {
  return {.architectures = {{"minimax-m2", ReadGguf}},
          .model_types = {{"minimax_m2", "minimax-m2", kDefaults, ReadConfig}}};
}

}  // namespace shoal
