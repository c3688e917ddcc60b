#include "model/families/sandwich_layers.h"

#include <memory>
#include <utility>

#include "model/layers/per_layer_inputs.h"

namespace shoal {
namespace {

namespace names = tensor_names;

constexpr TensorName kAfterAttention = {"post_attention_norm.weight",
                                        "post_attention_layernorm.weight"};
constexpr TensorName kBeforeFfn = {"ffn_norm.weight", "pre_feedforward_layernorm.weight"};
constexpr TensorName kAfterFfn = {"post_ffw_norm.weight", "post_feedforward_layernorm.weight"};
constexpr TensorName kAfterShared = {"post_ffw_norm_1.weight",
                                     "post_feedforward_layernorm_1.weight"};
constexpr TensorName kBeforeRouted = {"pre_ffw_norm_2.weight",
                                      "pre_feedforward_layernorm_2.weight"};
constexpr TensorName kAfterRouted = {"post_ffw_norm_2.weight",
                                     "post_feedforward_layernorm_2.weight"};
constexpr TensorName kBeforeRouter = {"ffn_gate_inp.scale", "router.scale"};
constexpr TensorName kExpertScales = {"ffn_down_exps.scale", "router.per_expert_scale"};
constexpr TensorName kLayerScale = {"layer_output_scale.weight", "layer_scalar"};
constexpr TensorName kInputGate = {"inp_gate.weight", "per_layer_input_gate.weight"};
constexpr TensorName kInputProjection = {"proj.weight", "per_layer_projection.weight"};
constexpr TensorName kAfterInput = {"post_norm.weight", "post_per_layer_input_norm.weight"};
constexpr TensorName kInputTable = {"per_layer_token_embd.weight",
                                    "model.embed_tokens_per_layer.weight"};
constexpr TensorName kInputsOfEmbedding = {"per_layer_model_proj.weight",
                                           "model.per_layer_model_projection.weight"};
constexpr TensorName kInputsNorm = {"per_layer_proj_norm.weight",
                                    "model.per_layer_projection_norm.weight"};

// The last layer of the same kind that keeps its own KV.
int LenderOf(TensorFinder& find, const Settings& s, int first_borrower, const LayerSettings& own) {
  for (const TensorName& unused : {names::kKey, names::kValue, names::kKeyNorm}) find.Skip(unused);
  for (int lender = first_borrower - 1; lender >= 0; --lender) {
    if (s.layers[lender].window == own.window && s.layers[lender].kv_heads == own.kv_heads)
      return lender;
  }
  find.Fail("a layer shares the KV of an earlier one, but none is of its kind");
  return 0;
}

std::shared_ptr<const Module> FindFfnOf(TensorFinder& find, const Settings& s,
                                        const LayerSettings& layer) {
  if (layer.ffn == 0) find.Fail("a layer has no FFN");
  const DenseSpec dense{FindNorm(find, s, kBeforeFfn, s.width),
                        FindFfn(find, s, names::kDense, layer.ffn)};
  if (!layer.moe) return std::make_shared<DenseFfn>(dense);
  MoeSpec moe{.norm = dense.norm,
              .router = find.Unquantized(names::kRouter, s.experts, s.width),
              .routing = s.routing,
              .experts = FindExperts(find, s),
              .shared = dense.ffn,
              .branches = MoeSpec::Branches{
                  find.Vector(kBeforeRouter, s.width), find.Vector(kBeforeRouted, s.width),
                  find.Vector(kAfterRouted, s.width), find.Vector(kAfterShared, s.width)}};
  // In GGUF, weights that have scales of their own have taken these in.
  if (!find.is_gguf() || moe.experts[0].down.encoding == TensorRef::Encoding::kPlain)
    moe.expert_scales = find.Vector(kExpertScales, s.experts);
  return std::make_shared<Moe>(std::move(moe));
}

}  // namespace

LayerSpec SandwichLayers::operator()(TensorFinder& find, const Settings& s, int index) const {
  const LayerSettings& own = s.layers[index];
  const bool local = own.window > 0;
  Settings sized = s;
  if (local) sized.head_dim = local_head_dim;
  const GqaSpec form{
      .value_norm = normed_values,
      .values_from_keys = normed_values && !local && !find.Has(names::kValue),
      .lender = index >= first_borrower ? LenderOf(find, s, first_borrower, own) : -1,
      .rope = local ? local_rope : 0};
  LayerSpec layer{
      std::make_shared<Gqa>(FindGqa(find, sized, own, form)), FindFfnOf(find, s, own),
      std::make_shared<PostNorm>(PostNormSpec{FindNorm(find, s, kAfterAttention, s.width)})};
  PostNormSpec after_ffn{
      FindNorm(find, s, kAfterFfn, s.width),
      find.Vector(kLayerScale, 1, normed_values ? Presence::kOptional : Presence::kAbsent)};
  if (input_dim > 0) {
    layer.after = std::make_shared<PerLayerGate>(PerLayerGateSpec{
        input_column + index * input_dim, find.Matrix(kInputGate, input_dim, s.width),
        find.Matrix(kInputProjection, s.width, input_dim), find.Vector(kAfterInput, s.width),
        std::exchange(after_ffn.scale, std::nullopt)});
  }
  layer.ffn_connection = std::make_shared<PostNorm>(after_ffn);
  return layer;
}

void SandwichLayers::operator()(TensorFinder& find, const Settings& s, ModelSpec& spec) const {
  if (input_dim == 0) return;
  const int all = input_dim * static_cast<int>(s.layers.size());
  spec.input = std::make_shared<PerLayerInputs>(PerLayerInputsSpec{
      input_column, find.Matrix(kInputTable, s.vocab, all),
      find.Matrix(kInputsOfEmbedding, all, s.width), find.Vector(kInputsNorm, input_dim)});
}

}  // namespace shoal
