// Mistral 3: Llama's layers, with queries that grow past the original context.

#include <memory>

#include "model/families/config_settings.h"
#include "model/families/family.h"
#include "model/families/find_layers.h"
#include "model/families/gguf_settings.h"

namespace shoal {
namespace {

namespace config = config_settings;
namespace gguf = gguf_settings;

constexpr char kDefaults[] = R"({
    "vocab_size": 131072, "intermediate_size": 14336, "num_hidden_layers": 34,
    "num_key_value_heads": 8, "head_dim": 128, "max_position_embeddings": 262144,
    "rms_norm_eps": 1e-5, "rope_theta": 1e6})";
constexpr char kRope[] = R"({"rope_parameters": {
    "rope_type": "yarn", "factor": 16, "original_max_position_embeddings": 16384, "mscale": 1,
    "mscale_all_dim": 1, "llama_4_scaling_beta": 0.1}})";

// RoPE covers whole heads, so its magnitude can scale them.
void ReadQueryGrowth(SettingReader& in, const std::string& key, Settings& s) {
  RopeSpec rope = MakeRope(s.rope, s.pairing);
  rope.growth = static_cast<float>(in.PositiveOrZero(key));
  rope.growth_span = s.rope.original_context;
  if (rope.growth == 0) return;
  in.RefuseUnless(rope.growth_span > 0 && s.rope.dims == s.head_dim, key);
  s.find_layer = [number = s.AddRope(rope)](TensorFinder& find, const Settings& settings,
                                            int index) {
    const LayerSettings& layer = settings.layers[index];
    return LayerSpec{std::make_shared<Gqa>(FindGqa(find, settings, layer, {.query_rope = number})),
                     FindPlainFfn(find, settings, layer)};
  };
}

void ReadGguf(const Checkpoint& /*checkpoint*/, SettingReader& in, Settings& s) {
  gguf::DemandRopeBase(in, "1000000");
  s.pairing = RopePairing::kAdjacent;  // The converter reorders the query and key rows.
  s.rope.plain_multiplier = true;
  gguf::ReadAttention(in, s);
  ReadQueryGrowth(in, "attention.temperature_scale", s);
}

void ReadConfig(SettingReader& in, Settings& s) {
  if (!in.HasGroup("rope_parameters.") && !in.HasGroup("rope_scaling.")) in.AddDefaults(kRope);
  in.Ignore("rope_parameters.max_position_embeddings");
  config::ReadAttention(in, s);
  config::ReadWindows(
      in, [](int /*layer*/) { return true; }, s);
  ReadQueryGrowth(in,
                  config::FirstPresent(in, {"rope_parameters.llama_4_scaling_beta",
                                            "rope_scaling.llama_4_scaling_beta"}),
                  s);
}

}  // namespace

Family MistralFamily() {
  return {.architectures = {{"mistral3", ReadGguf}},
          .model_types = {{"ministral3", "mistral3", kDefaults, ReadConfig},
                          {"mistral3", "mistral3", R"({"tie_word_embeddings": true})", nullptr}}};
}

}  // namespace shoal
