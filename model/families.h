#ifndef SHOAL_MODEL_FAMILIES_H_
#define SHOAL_MODEL_FAMILIES_H_

#include <array>
#include <cstdint>

#include "kernels/shapes.h"

// What a model's files leave unsaid because its architecture implies it.
namespace shoal {

enum class ExpertStyle : uint8_t {
  kNone,
  kMixtral,     // Softmax, normalized.
  kQwen,        // Softmax, normalized if the config says so.
  kDeepSeekV2,  // Softmax and scaled, with groups, shared experts and leading dense layers.
  kDeepSeekV3,  // As V2, but sigmoid with a bias for choosing.
};

struct Family {
  const char* architecture;  // As GGUF names it. A GGUF file gets the first row with its name.
  const char* model_type;    // As config.json names it; empty if transformers has no such model.
  // The converter to GGUF reorders the query and key rows of some families.
  RopePairing gguf_pairing = RopePairing::kHalves;
  ExpertStyle experts = ExpertStyle::kNone;
  bool latent_attention = false;
  bool head_norms = false;
  bool qkv_bias = false;
  bool output_bias = true;   // Whether attention_bias covers the output projection.
  bool multipliers = false;  // Of embeddings, attention scores, residuals and logits.
  // The defaults of transformers.
  double rope_base = 1e4;
  double rotary_share = 1;
  double norm_epsilon = 1e-6;
};

inline constexpr auto kFamilies = std::to_array<Family>({
    {.architecture = "llama",
     .model_type = "mixtral",
     .gguf_pairing = RopePairing::kAdjacent,
     .experts = ExpertStyle::kMixtral,
     .rope_base = 1e6,
     .norm_epsilon = 1e-5},
    {.architecture = "llama", .model_type = "llama"},
    {.architecture = "llama", .model_type = "mistral"},
    {.architecture = "deci", .model_type = "", .gguf_pairing = RopePairing::kAdjacent},
    {.architecture = "qwen2", .model_type = "qwen2", .qkv_bias = true},
    {.architecture = "qwen3", .model_type = "qwen3", .head_norms = true},
    {.architecture = "qwen3moe",
     .model_type = "qwen3_moe",
     .experts = ExpertStyle::kQwen,
     .head_norms = true},
    {.architecture = "granitemoe",
     .model_type = "granitemoe",
     .gguf_pairing = RopePairing::kAdjacent,
     .experts = ExpertStyle::kMixtral,
     .multipliers = true},
    {.architecture = "glm4moe",
     .model_type = "glm4_moe",
     .experts = ExpertStyle::kDeepSeekV3,
     .output_bias = false,
     .rotary_share = 0.5,
     .norm_epsilon = 1e-5},
    {.architecture = "deepseek2",
     .model_type = "deepseek_v2",
     .gguf_pairing = RopePairing::kAdjacent,
     .experts = ExpertStyle::kDeepSeekV2,
     .latent_attention = true},
    {.architecture = "deepseek2",
     .model_type = "deepseek_v3",
     .experts = ExpertStyle::kDeepSeekV3,
     .latent_attention = true},
    {.architecture = "deepseek2",
     .model_type = "kimi_k2",
     .experts = ExpertStyle::kDeepSeekV3,
     .latent_attention = true},
});

}  // namespace shoal

#endif  // SHOAL_MODEL_FAMILIES_H_
