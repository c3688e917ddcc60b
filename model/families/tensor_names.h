#ifndef SHOAL_MODEL_FAMILIES_TENSOR_NAMES_H_
#define SHOAL_MODEL_FAMILIES_TENSOR_NAMES_H_

#include <string>

namespace shoal {

// What each format calls a tensor. '|' separates alternatives, and '#' is an expert's number.
struct TensorName {
  const char* gguf;
  const char* hugging_face;
};

// A name within a part that a layer has several of. Neither has alternatives.
class PrefixedName {
 public:
  PrefixedName(const TensorName& part, const TensorName& name)
      : gguf_(std::string(part.gguf) + name.gguf),
        hugging_face_(std::string(part.hugging_face) + name.hugging_face) {}

  // NOLINTNEXTLINE(google-explicit-constructor): it is a TensorName that owns its text.
  operator TensorName() const { return {gguf_.c_str(), hugging_face_.c_str()}; }

 private:
  std::string gguf_;
  std::string hugging_face_;
};

namespace tensor_names {

inline constexpr TensorName kEmbedding = {"token_embd.weight",
                                          "model.embed_tokens.weight|embed.weight"};
inline constexpr TensorName kOutputNorm = {"output_norm.weight", "model.norm.weight"};
inline constexpr TensorName kOutput = {"output.weight",
                                       "lm_head.weight|language_model.lm_head.weight|head.weight"};
inline constexpr TensorName kRopeDivisors = {"rope_freqs.weight", ""};

// The rest follow this prefix, in which '#' is the layer's number.
inline constexpr TensorName kLayer = {"blk.#.", "model.layers.#."};

inline constexpr TensorName kAttentionNorm = {"attn_norm.weight",
                                              "input_layernorm.weight|attn_norm.weight"};
inline constexpr TensorName kQuery = {"attn_q.weight", "self_attn.q_proj.weight"};
inline constexpr TensorName kKey = {"attn_k.weight", "self_attn.k_proj.weight"};
inline constexpr TensorName kValue = {"attn_v.weight", "self_attn.v_proj.weight"};
inline constexpr TensorName kQkv = {"attn_qkv.weight", ""};
inline constexpr TensorName kAttentionOutput = {"attn_output.weight", "self_attn.o_proj.weight"};
inline constexpr TensorName kQueryBias = {"attn_q.bias", "self_attn.q_proj.bias"};
inline constexpr TensorName kKeyBias = {"attn_k.bias", "self_attn.k_proj.bias"};
inline constexpr TensorName kValueBias = {"attn_v.bias", "self_attn.v_proj.bias"};
inline constexpr TensorName kQkvBias = {"attn_qkv.bias", ""};
inline constexpr TensorName kOutputBias = {"attn_output.bias", "self_attn.o_proj.bias"};
inline constexpr TensorName kQueryNorm = {"attn_q_norm.weight", "self_attn.q_norm.weight"};
inline constexpr TensorName kKeyNorm = {"attn_k_norm.weight", "self_attn.k_norm.weight"};
inline constexpr TensorName kCachedFrequencies = {"", "self_attn.rotary_emb.inv_freq"};

inline constexpr TensorName kQueryDown = {"attn_q_a.weight", "self_attn.q_a_proj.weight"};
inline constexpr TensorName kQueryRankNorm = {"attn_q_a_norm.weight",
                                              "self_attn.q_a_layernorm.weight"};
inline constexpr TensorName kQueryUp = {"attn_q_b.weight", "self_attn.q_b_proj.weight"};
inline constexpr TensorName kLatent = {"attn_kv_a_mqa.weight",
                                       "self_attn.kv_a_proj_with_mqa.weight"};
inline constexpr TensorName kLatentNorm = {"attn_kv_a_norm.weight",
                                           "self_attn.kv_a_layernorm.weight"};
inline constexpr TensorName kKeyValueUp = {"attn_kv_b.weight", "self_attn.kv_b_proj.weight"};
inline constexpr TensorName kKeyUp = {"attn_k_b.weight", ""};
inline constexpr TensorName kValueUp = {"attn_v_b.weight", ""};

inline constexpr TensorName kFfnNorm = {"ffn_norm.weight|post_attention_norm.weight",
                                        "post_attention_layernorm.weight|ffn_norm.weight"};
inline constexpr TensorName kRouter = {
    "ffn_gate_inp.weight",
    "mlp.gate.weight|block_sparse_moe.gate.weight|block_sparse_moe.router.layer.weight|"
    "block_sparse_moe.router.weight|router.proj.weight|ffn.gate.weight"};
inline constexpr TensorName kChoiceBias = {
    "exp_probs_b.bias",
    "mlp.gate.e_score_correction_bias|block_sparse_moe.e_score_correction_bias|"
    "mlp.e_score_correction_bias|ffn.gate.bias"};

inline constexpr TensorName kPredictionProjection = {"nextn.eh_proj.weight",
                                                     "eh_proj.weight|fc.weight"};
inline constexpr TensorName kPredictionOfEmbedding = {"", "e_proj.weight|fc_embedding.weight"};
inline constexpr TensorName kPredictionOfHidden = {"", "h_proj.weight|fc_hidden.weight"};
inline constexpr TensorName kPredictionEmbeddingNorm = {
    "nextn.enorm.weight", "enorm.weight|pre_fc_norm_embedding.weight"};
inline constexpr TensorName kPredictionHiddenNorm = {"nextn.hnorm.weight",
                                                     "hnorm.weight|pre_fc_norm_hidden.weight"};
inline constexpr TensorName kPredictionOutputNorm = {"nextn.shared_head_norm.weight",
                                                     "shared_head.norm.weight|norm.weight"};

struct Ffn {
  TensorName gate;
  TensorName up;
  TensorName down;
};

inline constexpr Ffn kDense = {{"ffn_gate.weight", "mlp.gate_proj.weight"},
                               {"ffn_up.weight", "mlp.up_proj.weight"},
                               {"ffn_down.weight", "mlp.down_proj.weight"}};
inline constexpr Ffn kShared = {
    {"ffn_gate_shexp.weight", "mlp.shared_experts.gate_proj.weight|ffn.shared_experts.w1.weight"},
    {"ffn_up_shexp.weight", "mlp.shared_experts.up_proj.weight|ffn.shared_experts.w3.weight"},
    {"ffn_down_shexp.weight", "mlp.shared_experts.down_proj.weight|ffn.shared_experts.w2.weight"}};
inline constexpr Ffn kOneExpert = {
    {"ffn_gate.#.weight",
     "mlp.experts.#.gate_proj.weight|block_sparse_moe.experts.#.w1.weight|"
     "experts.#.gate_proj.weight|ffn.experts.#.w1.weight"},
    {"ffn_up.#.weight",
     "mlp.experts.#.up_proj.weight|block_sparse_moe.experts.#.w3.weight|"
     "experts.#.up_proj.weight|ffn.experts.#.w3.weight"},
    {"ffn_down.#.weight",
     "mlp.experts.#.down_proj.weight|block_sparse_moe.experts.#.w2.weight|"
     "experts.#.down_proj.weight|ffn.experts.#.w2.weight"}};
inline constexpr Ffn kAllExperts = {{"ffn_gate_exps.weight", ""},
                                    {"ffn_up_exps.weight", ""},
                                    {"ffn_down_exps.weight",
                                     "mlp.experts.down_proj|block_sparse_moe.output_linear.weight|"
                                     "block_sparse_moe.experts.down_proj|experts.down_proj"}};
// Each expert's gate rows, then its up rows.
inline constexpr TensorName kAllGatesAndUps = {
    "ffn_gate_up_exps.weight",
    "mlp.experts.gate_up_proj|block_sparse_moe.input_linear.weight|"
    "block_sparse_moe.experts.gate_up_proj|experts.gate_up_proj"};

}  // namespace tensor_names
}  // namespace shoal

#endif  // SHOAL_MODEL_FAMILIES_TENSOR_NAMES_H_
