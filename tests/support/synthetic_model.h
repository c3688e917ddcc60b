#ifndef SHOAL_TESTS_SUPPORT_SYNTHETIC_MODEL_H_
#define SHOAL_TESTS_SUPPORT_SYNTHETIC_MODEL_H_

#include <cstdint>
#include <optional>
#include <string>

#include "absl/status/statusor.h"
#include "kernels/api/dtype.h"
#include "tests/support/gguf_writer.h"

// Small GGUF models with seeded random weights, the same on every host. Link shoal_synthetic_model.
namespace shoal {

// "mixtral" is llama with experts. "deepseek2" is like V3; "deepseek2-lite" is like V2-Lite.
inline constexpr const char* kSyntheticArchitectures[] = {
    "llama",   "mixtral",   "deci",           "qwen2",  "qwen3",     "qwen3moe",  "granitemoe",
    "glm4moe", "deepseek2", "deepseek2-lite", "qwen35", "qwen35moe", "qwen3next", "gpt-oss"};

struct SyntheticSizes {
  int64_t width = 256;
  int64_t heads = 4;
  int64_t kv_heads = 2;
  std::optional<int> head_dim;  // In place of the architecture's own.
  int64_t experts = 16;
  int64_t top_k = 4;
  int64_t expert_ffn = 256;
  int64_t gated_shared_ffn = 512;
  int64_t delta_key_heads = 2;
  int64_t delta_value_heads = 4;
  int64_t delta_dim = 64;
  int attention_interval = 2;  // Among delta nets.
  int window = 24;
};

// The tokenizer is byte-level BPE with a ChatML template: ids 0-255 are the bytes, then come
// <|endoftext|>, <|im_start|>, <|im_end|> (which ends a reply), " w", " w260", " w261" and so on.
struct SyntheticModel {
  std::string architecture = "qwen3moe";
  DType type = DType::kQ8_0;  // A matrix whose rows are not whole blocks of it is Q8_0.
  std::optional<DType> expert_type;
  // Those of deci repeat: whole, FFN only, empty, whole with fewer heads, attention only.
  int layers = 4;
  int parts = 1;            // Open GgufPartPath(path, 0, parts).
  bool legacy_mla = false;  // One attn_kv_b, and no expert groups.
  uint64_t seed = 0;
  int vocab = 512;
  int context = 4096;
  std::string chat_template;  // In place of ChatML.
  SyntheticSizes sizes;
  std::optional<int> prediction_layers;  // In place of the architecture's own.
};

void AddSyntheticTokenizer(const SyntheticModel& options, Metadata::Entries& keys);
absl::StatusOr<GgufContents> BuildSyntheticModel(const SyntheticModel& options);

absl::Status WriteSyntheticModel(const SyntheticModel& options, const std::string& path);

}  // namespace shoal

#endif  // SHOAL_TESTS_SUPPORT_SYNTHETIC_MODEL_H_
