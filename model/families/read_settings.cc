// Reads what every model has, and leaves the rest to its family.

#include <algorithm>

#include "absl/strings/ascii.h"
#include "absl/strings/str_cat.h"
#include "common/status_macros.h"
#include "model/families/config_settings.h"
#include "model/families/family.h"
#include "model/families/gguf_settings.h"
#include "model/families/tensor_finder.h"
#include "model/formats/safetensors.h"

namespace shoal {
namespace {

constexpr char kCommonDefaults[] = R"({
    "hidden_size": 4096, "num_hidden_layers": 32, "num_attention_heads": 32, "rms_norm_eps": 1e-6,
    "rope_theta": 1e4})";

// These change nothing, or only repeat what the tensor table shows.
constexpr const char* kInertKeys[] = {
    "attention.layer_norm_epsilon",
    "expert_shared_feed_forward_length",
    "rope.scaling.finetuned",
    "tensor_data_layout",
    "vocab_size",
};

constexpr absl::string_view kQuantizationMethods[] = {"compressed-tensors", "fp8",   "modelopt",
                                                      "modelopt_mixed",     "mxfp4", "mxfp8"};

// Such files name a usual architecture, but their weights are in a rotated basis.
absl::Status CheckNotRotated(const Metadata& metadata) {
  SettingReader rotation(metadata, "prism.hadamard.");
  rotation.RefuseUnread("");
  return rotation.status();
}

// What the tensors hold decides how they are read. This only spares a download that cannot run.
absl::Status CheckQuantization(const Metadata& config) {
  for (const char* group : {"quantization_config.", "text_config.quantization_config."}) {
    if (!SettingReader(config, "").HasGroup(group)) continue;
    // Some of ModelOpt's exports name only their algorithm.
    const bool by_modelopt = config.GetString(absl::StrCat(group, "quant_algo")).ok();
    const std::string method = config.GetString(absl::StrCat(group, "quant_method"))
                                   .value_or(by_modelopt ? "modelopt" : "another method");
    if (std::ranges::count(kQuantizationMethods, method) > 0) continue;
    return absl::InvalidArgumentError(
        absl::StrCat("the checkpoint is quantized with ", Quoted(absl::AsciiStrToUpper(method)),
                     ", which is not supported; use the model's BF16 weights or a GGUF file"));
  }
  return absl::OkStatus();
}

// Some converters state prediction layers that they neither write nor count among the blocks.
bool IsOrdinaryBlock(const Checkpoint& checkpoint, int block) {
  const TensorFinder find(checkpoint, /*quantize=*/false);
  return find.HasAny(absl::StrCat("blk.", block, ".")) &&
         !find.HasAny(absl::StrCat("blk.", block, ".nextn."));
}

void ReadLayers(const Checkpoint& checkpoint, SettingReader& in, Settings& s) {
  const int blocks = in.Count("block_count", kSmallCount);
  s.draft_layers = in.Count("nextn_predict_layers", {0, blocks - 1}, 0);
  if (IsOrdinaryBlock(checkpoint, blocks - s.draft_layers)) s.draft_layers = 0;
  const std::vector<int> heads = in.PerLayer("attention.head_count", blocks, kSmallCount.OrZero());
  const std::vector<int> kv_heads =
      in.Has("attention.head_count_kv")
          ? in.PerLayer("attention.head_count_kv", blocks, kSmallCount.OrZero())
          : heads;
  const std::vector<int> ffn =
      in.Has("feed_forward_length") || !in.Has("expert_feed_forward_length")
          ? in.PerLayer("feed_forward_length", blocks, kSize.OrZero())
          : std::vector<int>(blocks);
  for (int i = 0; i < blocks - s.draft_layers; ++i)
    s.layers.push_back({heads[i], kv_heads[i], ffn[i]});
  const int most_heads = std::max(*std::max_element(heads.begin(), heads.end()), 1);
  s.head_dim = in.Count("attention.key_length", kSmallCount, s.width / most_heads);
}

}  // namespace

absl::Status CheckIsLanguageModel(const Metadata& metadata) {
  const std::string type = metadata.GetString("general.type").value_or("model");
  if (type == "mmproj" || metadata.GetString("general.architecture").value_or("") == "clip") {
    return absl::InvalidArgumentError(
        "this is a vision projector (mmproj), not a language model; name the model's main file");
  }
  if (type != "model") {
    return absl::InvalidArgumentError(
        absl::StrCat("this is a GGUF file of type ", Quoted(type), ", not a language model"));
  }
  return absl::OkStatus();
}

absl::StatusOr<Settings> ReadGgufSettings(const Checkpoint& checkpoint,
                                          const Overrides& overrides) {
  const Metadata& metadata = checkpoint.metadata;
  SHOAL_RETURN_IF_ERROR(CheckIsLanguageModel(metadata));
  SHOAL_RETURN_IF_ERROR(CheckNotRotated(metadata));
  Settings s;
  SHOAL_ASSIGN_OR_RETURN(s.architecture, metadata.GetString("general.architecture"));
  SHOAL_ASSIGN_OR_RETURN(const GgufArchitecture architecture, FindArchitecture(s.architecture));
  SettingReader in(metadata, s.architecture + ".", overrides);
  s.width = in.Count("embedding_length", kSize);
  s.context = in.Count("context_length", kPositions);
  const auto tokens = metadata.GetStrings("tokenizer.ggml.tokens");
  s.vocab = tokens.ok() && !tokens->empty() ? static_cast<int>(tokens->size())
                                            : in.Count("vocab_size", kSize);
  s.norm_epsilon = in.Positive("attention.layer_norm_rms_epsilon");
  constexpr int kLastTokenPooling = 3;
  const int pooling = in.Count("pooling_type", kSmallCount.OrZero(), 0);
  if (pooling != 0 && pooling != kLastTokenPooling) in.Refuse("pooling_type");
  s.embeds = pooling != 0;
  ReadLayers(checkpoint, in, s);
  SHOAL_RETURN_IF_ERROR(in.status());
  architecture.read(checkpoint, in, s);
  if (!in.WasRead(gguf_settings::kWindow)) {
    gguf_settings::ReadWindows(in, /*period=*/0, s);
    if (s.has_window()) in.Refuse(gguf_settings::kWindow);
  }
  for (const char* key : kInertKeys) in.Ignore(key);
  in.RefuseUnreadOverrides();
  in.RefuseUnread("");
  SHOAL_RETURN_IF_ERROR(in.status());
  s.inferred = in.inferred();
  return s;
}

absl::StatusOr<Settings> ReadHuggingFaceSettings(const Metadata& config,
                                                 const Overrides& overrides) {
  SettingReader top(config, "", overrides);
  const std::string type_name = top.Text("model_type");
  SHOAL_RETURN_IF_ERROR(top.status());
  SHOAL_ASSIGN_OR_RETURN(ModelType type, FindModelType(type_name));
  SHOAL_RETURN_IF_ERROR(CheckQuantization(config));
  // A model that can see has its language model's settings in a group.
  SettingReader in(config, top.HasGroup("text_config.") ? "text_config." : "", overrides);
  const std::string text_type = in.Text("model_type", "");
  top.AddDefaults(type.defaults);
  if (type.read == nullptr) {
    SHOAL_ASSIGN_OR_RETURN(type, FindModelType(text_type));
    if (type.read == nullptr) in.Refuse("model_type");
    SHOAL_RETURN_IF_ERROR(in.status());
  }
  in.AddDefaults(type.defaults);
  in.AddDefaults(kCommonDefaults);
  Settings s{.architecture = type.architecture};
  s.width = in.Count("hidden_size", kSize);
  s.vocab = in.Count("vocab_size", kSize);
  s.context = in.Count("max_position_embeddings", kPositions);
  const int heads = in.Count("num_attention_heads", kSmallCount);
  const LayerSettings layer{.heads = heads,
                            .kv_heads = in.Count("num_key_value_heads", kSmallCount, heads),
                            .ffn = in.Count("intermediate_size", kSize)};
  s.layers.assign(in.Count("num_hidden_layers", kSmallCount), layer);
  s.draft_layers =
      in.Count(config_settings::FirstPresent(in, {"num_nextn_predict_layers", "num_mtp_layers"}),
               kSmallCount.OrZero(), 0);
  s.norm_epsilon = in.Positive("rms_norm_eps");
  const bool tied = in.Flag("tie_word_embeddings", false) || top.Flag("tie_word_embeddings", false);
  const std::string pooling = top.Text(kPoolingKey, "");
  if (!pooling.empty() && pooling != "lasttoken") top.Refuse(kPoolingKey);
  SHOAL_RETURN_IF_ERROR(top.status());
  s.embeds = !pooling.empty();
  s.output = tied || s.embeds ? Presence::kOptional : Presence::kRequired;
  const std::string activation = in.Text("hidden_act", "silu");
  if (in.Flag("mlp_bias", false)) in.Refuse("mlp_bias");
  type.read(in, s);
  if (activation != "silu" && activation != "swish" && s.activation != FfnActivation::kGelu)
    in.Refuse("hidden_act");
  if (!in.WasRead("layer_types.0")) {
    const bool switched_on = in.Flag("use_sliding_window", !in.IsNull("use_sliding_window"));
    config_settings::ReadWindows(
        in, [&](int /*layer*/) { return switched_on; }, s);
    if (s.has_window()) in.Refuse("sliding_window");
  }
  in.RefuseUnreadOverrides();
  for (const char* group : {"per_layer_config.", "rope_scaling.", "rope_parameters."})
    in.RefuseUnread(group);
  SHOAL_RETURN_IF_ERROR(in.status());
  s.inferred = in.inferred();
  return s;
}

}  // namespace shoal
