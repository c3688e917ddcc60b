// Writes a few layers of a real architecture at full width, with seeded random weights.

#include <iostream>
#include <map>
#include <string>
#include <vector>

#include "common/status_macros.h"
#include "tests/support/family_models.h"

namespace shoal {
namespace {

std::map<std::string, SyntheticModel> Slices() {
  return {
      // Qwen3-30B-A3B with its whole vocabulary, and a size of it that the emulator can run.
      {"qwen3",
       {.type = DType::kQ4_K,
        .layers = 6,
        .vocab = 151936,
        .sizes = {.width = 2048,
                  .heads = 32,
                  .kv_heads = 4,
                  .experts = 128,
                  .top_k = 8,
                  .expert_ffn = 768}}},
      {"tiny",
       {.type = DType::kQ4_K,
        .layers = 2,
        .vocab = 272,
        .sizes = {.heads = 2, .kv_heads = 1, .top_k = 2}}},
      // Qwen3.5-35B-A3B.
      {"qwen35-q4k",
       {.architecture = "qwen35moe",
        .type = DType::kQ4_K,
        .layers = 8,
        .vocab = 32768,
        .context = 262144,
        .sizes = {.width = 2048,
                  .heads = 16,
                  .head_dim = 256,
                  .experts = 256,
                  .top_k = 8,
                  .expert_ffn = 512,
                  .delta_key_heads = 16,
                  .delta_value_heads = 32,
                  .delta_dim = 128,
                  .attention_interval = 4},
        .prediction_layers = 0}},
      // gpt-oss-20b.
      {"oss-mxfp4",
       {.architecture = "gpt-oss",
        .expert_type = DType::kMXFP4,
        .layers = 4,
        .vocab = 32768,
        .context = 131072,
        .sizes = {.width = 2880,
                  .heads = 64,
                  .kv_heads = 8,
                  .experts = 32,
                  .expert_ffn = 2880,
                  .window = 128}}},
  };
}

using List = std::vector<int64_t>;

// Qwen4-35B-A3B.
Resizing Qwen4() {
  return {.layers = {0, 0, 0, 1, 0, 0, 0, 1},
          .keys = {{"embedding_length", 2048},
                   {"attention.head_count", 16},
                   {"attention.key_length", 256},
                   {"attention.value_length", 256},
                   {"rope.dimension_count", 64},
                   {"rope.dimension_sections", List{11, 11, 10, 0}},
                   {"expert_count", 256},
                   {"expert_used_count", 8},
                   {"expert_feed_forward_length", 512},
                   {"expert_shared_feed_forward_length", 512},
                   {"ssm.state_size", 128},
                   {"ssm.group_count", 16},
                   {"ssm.time_step_rank", 32},
                   {"ssm.inner_size", 4096},
                   {"full_attention_interval", 4},
                   {"hyper_connection.low_rank", 320},
                   {"attention.indexer.head_count", 4},
                   {"attention.indexer.key_length", 256},
                   {"attention.indexer.top_k", 2048},
                   {"attention.compress_ratios", List{0, 0, 0, 4, 0, 0, 0, 4}}},
          .shapes = {{"output_hc_norm", {8192}},
                     {"output_hc_down", {320, 8192}},
                     {"output_hc_up", {8192, 320}},
                     {"hc_attn_norm", {8192}},
                     {"hc_attn_down_inject", {324, 8192}},
                     {"hc_attn_up", {8192, 320}},
                     {"hc_ffn_norm", {8192}},
                     {"hc_ffn_down_inject", {324, 8192}},
                     {"hc_ffn_up", {8192, 320}},
                     {"ssm_a", {32}},
                     {"ssm_dt.bias", {32}},
                     {"ssm_conv1d", {8192, 4}},
                     {"ssm_beta_alpha", {64, 2048}},
                     {"attn_qkv_gate", {12288, 2048}},
                     {"ssm_norm", {128}},
                     {"ssm_out", {2048, 4096}},
                     {"attn_q", {8192, 2048}},
                     {"attn_k", {512, 2048}},
                     {"attn_v", {512, 2048}},
                     {"attn_output", {2048, 4096}},
                     {"attn_q_norm", {256}},
                     {"attn_k_norm", {256}},
                     {"indexer.q_proj", {1024, 2048}},
                     {"indexer.k_proj", {256, 2048}},
                     {"indexer.q_norm", {256}},
                     {"indexer.k_norm", {256}},
                     {"ffn_gate_inp", {256, 2048}},
                     {"ffn_gate_exps", {256, 512, 2048}},
                     {"ffn_up_exps", {256, 512, 2048}},
                     {"ffn_down_exps", {256, 2048, 512}},
                     {"ffn_gate_shexp", {512, 2048}},
                     {"ffn_up_shexp", {512, 2048}},
                     {"ffn_down_shexp", {2048, 512}}},
          .without = {"ple", "per_layer", "nextn", "recurrent_layers"}};
}

// Gemma 4 26B-A4B.
Resizing Gemma4() {
  return {.layers = {0, 0, 0, 0, 0, 1},
          .keys = {{"embedding_length", 2816},
                   {"feed_forward_length", 2112},
                   {"attention.head_count", 16},
                   {"attention.head_count_kv", List{8, 8, 8, 8, 8, 2}},
                   {"attention.key_length", 512},
                   {"attention.value_length", 512},
                   {"rope.dimension_count", 512},
                   {"attention.key_length_swa", 256},
                   {"attention.value_length_swa", 256},
                   {"rope.dimension_count_swa", 256},
                   {"attention.sliding_window", 1024},
                   {"attention.sliding_window_pattern", List{1, 1, 1, 1, 1, 0}},
                   {"expert_count", 128},
                   {"expert_used_count", 8},
                   {"expert_feed_forward_length", 704},
                   {"final_logit_softcapping", 30.0}},
          .shapes = {{"rope_freqs", {256}},
                     {"layer_output_scale", {1}},
                     {"0.attn_q", {4096, 2816}},
                     {"0.attn_k", {2048, 2816}},
                     {"0.attn_v", {2048, 2816}},
                     {"0.attn_output", {2816, 4096}},
                     {"0.attn_q_norm", {256}},
                     {"0.attn_k_norm", {256}},
                     {"1.attn_q", {8192, 2816}},
                     {"1.attn_k", {1024, 2816}},
                     {"1.attn_output", {2816, 8192}},
                     {"1.attn_q_norm", {512}},
                     {"1.attn_k_norm", {512}},
                     {"ffn_gate", {2112, 2816}},
                     {"ffn_up", {2112, 2816}},
                     {"ffn_down", {2816, 2112}},
                     {"ffn_gate_inp", {128, 2816}},
                     {"ffn_gate_up_exps", {128, 1408, 2816}},
                     {"ffn_down_exps", {128, 2816, 704}},
                     {"ffn_down_exps.scale", {128}}}};
}

struct WideModel {
  SyntheticModel options;
  std::optional<Resizing> resizing;
};

std::map<std::string, WideModel> WideModels() {
  const auto options = [](const char* name) {
    return SyntheticModel{
        .architecture = name, .type = DType::kQ4_K, .vocab = 32768, .context = 262144};
  };
  std::map<std::string, WideModel> models = {{"qwen4-q4k", {options("qwen4exp"), Qwen4()}},
                                             {"gemma4-q4k", {options("gemma4-moe"), Gemma4()}}};
  for (const auto& [name, slice] : Slices()) models[name] = {slice};
  return models;
}

absl::Status Write(const WideModel& model, const std::string& path) {
  if (!model.resizing) return WriteSyntheticModel(model.options, path);
  SHOAL_ASSIGN_OR_RETURN(const GgufContents contents,
                         BuildResizedModel(model.options, *model.resizing));
  return WriteGguf(contents, path);
}

}  // namespace
}  // namespace shoal

int main(int argc, char** argv) {
  const std::vector<std::string> words(argv + 1, argv + argc);
  const auto slices = shoal::WideModels();
  if (words.size() != 2 || !slices.contains(words[1])) {
    std::cerr << "usage: write_wide_model FOLDER NAME\nNAME is one of:";
    for (const auto& [name, slice] : slices) std::cerr << " " << name;
    std::cerr << "\n";
    return 1;
  }
  const std::string path = words[0] + "/" + words[1] + ".gguf";
  const absl::Status written = shoal::Write(slices.at(words[1]), path);
  if (!written.ok()) {
    std::cerr << "write_wide_model: " << written.message() << "\n";
    return 1;
  }
  std::cout << path << "\n";
  return 0;
}
