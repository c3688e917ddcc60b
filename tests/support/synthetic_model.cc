#include "tests/support/synthetic_model.h"

#include <xxhash.h>

#include <algorithm>
#include <array>
#include <cmath>
#include <utility>

#include "absl/strings/match.h"
#include "common/status_macros.h"
#include "kernels/self_test/random_rows.h"

namespace shoal {
namespace {

constexpr int kLatent = 256;
constexpr int kLatentRopeDims = 64;
constexpr int kLatentValueDim = 128;
constexpr int kTaps = 4;

constexpr char kChatTemplate[] =
    "{% for m in messages %}{{ '<|im_start|>' + m['role'] + '\\n' + m['content'] + '<|im_end|>\\n' "
    "}}"
    "{% endfor %}{% if add_generation_prompt %}{{ '<|im_start|>assistant\\n' }}{% endif %}";

struct Shape {
  const char* name;
  const char* architecture;
  int head_dim = 64;
  int rope_dims = 64;
  double rope_base = 5e5;
  bool moe = false;
  int shared_experts = 0;  // With these, the first layer is dense.
  bool sigmoid = false;
  bool qkv_bias = false;
  bool head_norms = false;
  bool tied = false;
  bool latent = false;
  int query_rank = 0;
  int draft_layers = 0;
  bool delta_nets = false;  // With gated attention, and a gated shared expert if it has experts.
};

constexpr auto kShapes = std::to_array<Shape>({
    {.name = "llama", .architecture = "llama"},
    {.name = "mixtral", .architecture = "llama", .moe = true},
    {.name = "deci", .architecture = "deci"},
    {.name = "qwen2", .architecture = "qwen2", .qkv_bias = true, .tied = true},
    {.name = "qwen3",
     .architecture = "qwen3",
     .head_dim = 128,
     .rope_dims = 128,
     .head_norms = true},
    {.name = "qwen3moe",
     .architecture = "qwen3moe",
     .head_dim = 128,
     .rope_dims = 128,
     .rope_base = 1e7,
     .moe = true,
     .head_norms = true},
    {.name = "granitemoe", .architecture = "granitemoe", .moe = true, .tied = true},
    {.name = "glm4moe",
     .architecture = "glm4moe",
     .rope_dims = 32,
     .moe = true,
     .shared_experts = 1,
     .sigmoid = true,
     .qkv_bias = true,
     .head_norms = true,
     .draft_layers = 1},
    {.name = "deepseek2",
     .architecture = "deepseek2",
     .head_dim = 192,
     .rope_base = 1e4,
     .moe = true,
     .shared_experts = 1,
     .sigmoid = true,
     .latent = true,
     .query_rank = 256},
    {.name = "deepseek2-lite",
     .architecture = "deepseek2",
     .head_dim = 192,
     .rope_base = 1e4,
     .moe = true,
     .shared_experts = 2,
     .latent = true},
    {.name = "qwen35",
     .architecture = "qwen35",
     .head_dim = 256,
     .head_norms = true,
     .tied = true,
     .delta_nets = true},
    {.name = "qwen35moe",
     .architecture = "qwen35moe",
     .head_dim = 128,
     .moe = true,
     .head_norms = true,
     .draft_layers = 1,
     .delta_nets = true},
    {.name = "qwen3next",
     .architecture = "qwen3next",
     .head_dim = 128,
     .moe = true,
     .head_norms = true,
     .delta_nets = true},
    {.name = "gpt-oss",
     .architecture = "gpt-oss",
     .rope_base = 1.5e5,
     .moe = true,
     .qkv_bias = true},
});

struct LayerShape {
  int64_t heads = 4;
  int64_t kv_heads = 2;
  int64_t ffn = 512;
};

constexpr auto kDeciLayers =
    std::to_array<LayerShape>({{}, {0, 0, 256}, {0, 0, 0}, {2, 1, 768}, {4, 2, 0}});

// GPT-2 shows a byte as itself if it is printable, and otherwise as a character from U+0100 on.
std::vector<std::string> ByteTokens() {
  std::vector<std::string> tokens;
  int next_shifted = 256;
  for (int byte = 0; byte < 256; ++byte) {
    const bool printable = (byte > 32 && byte < 127) || (byte > 160 && byte != 173);
    const int code = printable ? byte : next_shifted++;
    tokens.push_back(code < 128 ? std::string(1, static_cast<char>(code))
                                : std::string{static_cast<char>(0xC0 | code >> 6),
                                              static_cast<char>(0x80 | (code & 63))});
  }
  return tokens;
}

class Builder {
 public:
  Builder(const SyntheticModel& options, const Shape& shape)
      : options_(options), sizes_(options.sizes), shape_(shape) {
    shape_.head_dim = sizes_.head_dim.value_or(shape.head_dim);
    shape_.draft_layers = options.prediction_layers.value_or(shape_.draft_layers);
  }

  GgufContents Build() && {
    AddSettings();
    AddSyntheticTokenizer(options_, model_.keys);
    // Embeddings dominate the residual stream, so tokens stay distinct and spread over experts.
    AddMatrix("token_embd", {options_.vocab, sizes_.width},
              shape_.tied ? 3 : std::sqrt(static_cast<float>(sizes_.width)));
    AddNorm("output_norm", sizes_.width);
    if (!shape_.tied) AddMatrix("output", {options_.vocab, sizes_.width}, 3);
    for (int layer = 0; layer < blocks(); ++layer) AddLayer(layer);
    return std::move(model_);
  }

 private:
  bool Is(const std::string& name) const { return name == shape_.name; }
  int blocks() const { return options_.layers + shape_.draft_layers; }
  LayerShape LayerAt(int layer) const {
    if (Is("deci")) return kDeciLayers[layer % kDeciLayers.size()];
    if (shape_.latent) return {.kv_heads = options_.legacy_mla ? 4 : 1};
    return {sizes_.heads, sizes_.kv_heads,
            shape_.moe && shape_.shared_experts == 0 ? sizes_.expert_ffn : 512};
  }

  void Set(const std::string& key, Metadata::Value value) {
    model_.keys[absl::StrCat(shape_.architecture, ".", key)] = std::move(value);
  }

  void SetPerLayer(const std::string& key, int64_t LayerShape::*field) {
    std::vector<int64_t> values(blocks());
    for (int layer = 0; layer < blocks(); ++layer) values[layer] = LayerAt(layer).*field;
    Set(key, Is("deci") ? Metadata::Value(values) : values[0]);
  }

  void AddSettings() {
    model_.keys["general.architecture"] = shape_.architecture;
    model_.keys["general.name"] = absl::StrCat("tiny-", shape_.name);
    Set("block_count", blocks());
    Set("context_length", options_.context);
    Set("embedding_length", sizes_.width);
    SetPerLayer("feed_forward_length", &LayerShape::ffn);
    SetPerLayer("attention.head_count", &LayerShape::heads);
    SetPerLayer("attention.head_count_kv", &LayerShape::kv_heads);
    Set("attention.key_length", shape_.head_dim);
    Set("attention.value_length", shape_.head_dim);
    Set("attention.layer_norm_rms_epsilon", 1e-5);
    Set("rope.freq_base", shape_.rope_base);
    Set("rope.dimension_count", shape_.rope_dims);
    if (shape_.draft_layers > 0) Set("nextn_predict_layers", shape_.draft_layers);
    if (Is("granitemoe")) {
      Set("embedding_scale", 4.0);
      Set("residual_scale", 0.7);
      Set("attention.scale", 0.18);
      Set("logit_scale", 3.0);
    }
    if (shape_.moe) AddExpertSettings();
    if (shape_.latent) AddLatentSettings();
    if (shape_.delta_nets) AddDeltaNetSettings();
    if (Is("gpt-oss")) {
      Set("attention.sliding_window", sizes_.window);
      Set("expert_feed_forward_length", sizes_.expert_ffn);
      Set("rope.scaling.type", "yarn");
      Set("rope.scaling.factor", 8.0);
      Set("rope.scaling.original_context_length", options_.context / 8);
      Set("rope.scaling.yarn_truncate", true);  // llama.cpp knows no other way.
    }
  }

  void AddDeltaNetSettings() {
    Set("full_attention_interval", sizes_.attention_interval);
    Set("ssm.conv_kernel", kTaps);
    Set("ssm.state_size", sizes_.delta_dim);
    Set("ssm.group_count", sizes_.delta_key_heads);
    Set("ssm.time_step_rank", sizes_.delta_value_heads);
    Set("ssm.inner_size", sizes_.delta_value_heads * sizes_.delta_dim);
    if (!Is("qwen3next")) Set("rope.dimension_sections", std::vector<int64_t>{11, 11, 10, 0});
    if (shape_.moe) Set("expert_shared_feed_forward_length", sizes_.gated_shared_ffn);
  }

  void AddExpertSettings() {
    Set("expert_count", sizes_.experts);
    Set("expert_used_count", sizes_.top_k);
    if (shape_.head_norms || shape_.latent) Set("expert_feed_forward_length", sizes_.expert_ffn);
    if (shape_.shared_experts == 0) return;
    Set("expert_shared_count", shape_.shared_experts);
    Set("leading_dense_block_count", 1);
    Set("expert_weights_scale", shape_.sigmoid ? 2.5 : 1.0);
    if (shape_.sigmoid) Set("expert_weights_norm", true);
    if (!Is("deepseek2")) return;
    Set("expert_gating_func", 2);
    if (options_.legacy_mla) return;
    Set("expert_group_count", 4);
    Set("expert_group_used_count", 2);
  }

  void AddLatentSettings() {
    Set("attention.q_lora_rank", shape_.query_rank);
    Set("attention.kv_lora_rank", kLatent);
    Set("attention.value_length", kLatentValueDim);
    Set("rope.scaling.type", "yarn");
    Set("rope.scaling.factor", 8.0);
    Set("rope.scaling.original_context_length", options_.context / 8);
    Set("rope.scaling.yarn_log_multiplier", shape_.sigmoid ? 0.1 : 0.0707);
    if (options_.legacy_mla) return;
    Set("attention.key_length", kLatent + kLatentRopeDims);
    Set("attention.value_length", kLatent);
    Set("attention.key_length_mla", shape_.head_dim);
    Set("attention.value_length_mla", kLatentValueDim);
  }

  uint64_t SeedFor(const std::string& name) const {
    return XXH64(name.data(), name.size(), options_.seed);
  }

  void AddVector(const std::string& name, int64_t size, float mean, float deviation,
                 int64_t count = 1) {
    std::vector<float> values = RandomFloats(count * size, SeedFor(prefix_ + name), deviation);
    for (float& value : values) value += mean;
    const auto bytes = std::as_bytes(std::span(values));
    model_.tensors[prefix_ + name] = {count > 1 ? std::vector{count, size} : std::vector{size},
                                      DType::kF32,
                                      {bytes.begin(), bytes.end()}};
  }

  void AddNorm(const std::string& name, int64_t size) {
    AddVector(name + ".weight", size, 1, 0.1F);
  }

  // With a gain of one, outputs are as large as inputs.
  void AddMatrix(const std::string& name, const std::vector<int64_t>& shape, float gain = 1) {
    const int cols = static_cast<int>(shape.back());
    DType type = absl::EndsWith(name, "_exps") ? options_.expert_type.value_or(options_.type)
                                               : options_.type;
    if (cols % InfoOf(type).block_values != 0) type = DType::kQ8_0;
    if (name == "ffn_gate_inp") type = DType::kF32;
    const int64_t rows = shape[0] * (shape.size() == 3 ? shape[1] : 1);
    const std::string full_name = absl::StrCat(prefix_, name, ".weight");
    const float deviation = gain / std::sqrt(static_cast<float>(cols));
    model_.tensors[full_name] = {shape, type,
                                 RandomRows(type, rows, cols, SeedFor(full_name), deviation)};
  }

  void AddGqa(const LayerShape& layer) {
    for (const std::string name : {"attn_q", "attn_k", "attn_v"}) {
      const int64_t rows =
          (name == "attn_q" ? (shape_.delta_nets ? 2 : 1) * layer.heads : layer.kv_heads) *
          shape_.head_dim;
      AddMatrix(name, {rows, sizes_.width});
      if (shape_.qkv_bias) AddVector(name + ".bias", rows, 0, 0.2F);
      if (shape_.head_norms && name != "attn_v") AddNorm(name + "_norm", shape_.head_dim);
    }
    AddMatrix("attn_output", {sizes_.width, layer.heads * shape_.head_dim});
    if (!Is("gpt-oss")) return;
    AddVector("attn_output.bias", sizes_.width, 0, 0.1F);
    AddVector("attn_sinks.weight", layer.heads, 2, 1);
  }

  void AddDeltaNet() {
    const int64_t values = sizes_.delta_value_heads * sizes_.delta_dim;
    const int64_t channels = 2 * sizes_.delta_key_heads * sizes_.delta_dim + values;
    AddMatrix("attn_qkv", {channels, sizes_.width});
    AddMatrix("attn_gate", {values, sizes_.width});
    if (Is("qwen3next")) {
      AddMatrix("ssm_ba", {2 * sizes_.delta_value_heads, sizes_.width});
    } else {
      AddMatrix("ssm_beta", {sizes_.delta_value_heads, sizes_.width});
      AddMatrix("ssm_alpha", {sizes_.delta_value_heads, sizes_.width});
    }
    AddVector("ssm_conv1d.weight", kTaps, 0, 0.5F, channels);
    AddVector("ssm_dt.bias", sizes_.delta_value_heads, 0, 0.5F);
    AddVector("ssm_a", sizes_.delta_value_heads, -0.1F, 0.02F);
    AddNorm("ssm_norm", sizes_.delta_dim);
    AddMatrix("ssm_out", {sizes_.width, values});
  }

  // Large, so that the activation's limit shows.
  void AddExpertBiases() {
    AddVector("ffn_gate_inp.bias", sizes_.experts, 0, 0.3F);
    AddVector("ffn_gate_exps.bias", sizes_.expert_ffn, -3, 5, sizes_.experts);
    AddVector("ffn_up_exps.bias", sizes_.expert_ffn, 0, 1, sizes_.experts);
    AddVector("ffn_down_exps.bias", sizes_.width, 0, 0.3F, sizes_.experts);
  }

  void AddMla(int64_t heads) {
    const int nope_dim = shape_.head_dim - kLatentRopeDims;
    if (shape_.query_rank > 0) {
      AddMatrix("attn_q_a", {shape_.query_rank, sizes_.width});
      AddNorm("attn_q_a_norm", shape_.query_rank);
      AddMatrix("attn_q_b", {heads * shape_.head_dim, shape_.query_rank});
    } else {
      AddMatrix("attn_q", {heads * shape_.head_dim, sizes_.width});
    }
    AddMatrix("attn_kv_a_mqa", {kLatent + kLatentRopeDims, sizes_.width});
    AddNorm("attn_kv_a_norm", kLatent);
    if (options_.legacy_mla) {
      AddMatrix("attn_kv_b", {heads * (nope_dim + kLatentValueDim), kLatent});
    } else {
      AddMatrix("attn_k_b", {heads, kLatent, nope_dim}, 0.7F);
      AddMatrix("attn_v_b", {heads, kLatentValueDim, kLatent});
    }
    AddMatrix("attn_output", {sizes_.width, heads * kLatentValueDim});
  }

  void AddFfn(const std::string& suffix, int64_t hidden) {
    const auto stacked = [&](std::vector<int64_t> shape) {
      if (suffix == "_exps") shape.insert(shape.begin(), sizes_.experts);
      return shape;
    };
    AddMatrix("ffn_gate" + suffix, stacked({hidden, sizes_.width}));
    AddMatrix("ffn_up" + suffix, stacked({hidden, sizes_.width}));
    AddMatrix("ffn_down" + suffix, stacked({sizes_.width, hidden}), 0.5F);
  }

  void AddLayer(int index) {
    prefix_ = absl::StrCat("blk.", index, ".");
    const LayerShape layer = LayerAt(index);
    if (layer.heads > 0) {
      AddNorm("attn_norm", sizes_.width);
      if (shape_.delta_nets && (index + 1) % sizes_.attention_interval != 0 &&
          index < options_.layers) {
        AddDeltaNet();
      } else {
        shape_.latent ? AddMla(layer.heads) : AddGqa(layer);
      }
    }
    if (index >= options_.layers) {
      AddMatrix("nextn.eh_proj", {sizes_.width, 2 * sizes_.width});
      AddNorm("nextn.enorm", sizes_.width);
      AddNorm("nextn.hnorm", sizes_.width);
      AddNorm("nextn.shared_head_norm", sizes_.width);
    }
    if (layer.ffn == 0) return;
    AddNorm(
        Is("glm4moe") || Is("gpt-oss") || shape_.delta_nets ? "post_attention_norm" : "ffn_norm",
        sizes_.width);
    if (!shape_.moe || (shape_.shared_experts > 0 && index == 0)) return AddFfn("", layer.ffn);
    AddMatrix("ffn_gate_inp", {sizes_.experts, sizes_.width});
    AddFfn("_exps", sizes_.expert_ffn);
    if (Is("gpt-oss")) AddExpertBiases();
    if (shape_.delta_nets) {
      AddFfn("_shexp", sizes_.gated_shared_ffn);
      AddVector("ffn_gate_inp_shexp.weight", sizes_.width, 0, 0.1F);
    }
    if (shape_.sigmoid) AddVector("exp_probs_b.bias", sizes_.experts, 0, 0.05F);
    if (shape_.shared_experts > 0) AddFfn("_shexp", shape_.shared_experts * sizes_.expert_ffn);
  }

  const SyntheticModel& options_;
  const SyntheticSizes& sizes_;
  Shape shape_;
  GgufContents model_;
  std::string prefix_;
};

}  // namespace

void AddSyntheticTokenizer(const SyntheticModel& options, Metadata::Entries& keys) {
  constexpr int kNormal = 1;
  constexpr int kControl = 3;
  std::vector<std::string> tokens = ByteTokens();
  const std::string space = tokens[' '];
  tokens.insert(tokens.end(), {"<|endoftext|>", "<|im_start|>", "<|im_end|>", space + "w"});
  while (tokens.size() < options.vocab) tokens.push_back(absl::StrCat(space, "w", tokens.size()));
  std::vector<int64_t> types(tokens.size(), kNormal);
  std::fill_n(types.begin() + 256, 3, kControl);
  keys.insert({{"tokenizer.ggml.model", "gpt2"},
               {"tokenizer.ggml.pre", "gpt-2"},
               {"tokenizer.ggml.tokens", tokens},
               {"tokenizer.ggml.token_type", types},
               {"tokenizer.ggml.merges", std::vector{space + " w"}},
               {"tokenizer.ggml.bos_token_id", 256},
               {"tokenizer.ggml.eos_token_id", 258},
               {"tokenizer.ggml.add_bos_token", false},
               {"tokenizer.chat_template",
                options.chat_template.empty() ? kChatTemplate : options.chat_template}});
}

absl::StatusOr<GgufContents> BuildSyntheticModel(const SyntheticModel& options) {
  if (options.vocab < 260 || options.layers < 1) {
    return absl::InvalidArgumentError("a synthetic model needs 260 tokens and a layer");
  }
  for (const Shape& shape : kShapes) {
    if (options.architecture == shape.name) return Builder(options, shape).Build();
  }
  return absl::InvalidArgumentError("no synthetic model is named " + options.architecture);
}

absl::Status WriteSyntheticModel(const SyntheticModel& options, const std::string& path) {
  SHOAL_ASSIGN_OR_RETURN(const GgufContents contents, BuildSyntheticModel(options));
  return WriteGguf(contents, path, options.parts);
}

}  // namespace shoal
