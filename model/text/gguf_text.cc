// Reads the tokenizer.* keys of a GGUF file.

#include <algorithm>
#include <cmath>
#include <span>

#include "absl/strings/str_cat.h"
#include "common/status_macros.h"
#include "model/families/settings.h"
#include "model/text/pre_tokenizers.h"
#include "model/text/text_spec.h"

namespace shoal {
namespace {

// The values of tokenizer.ggml.token_type.
enum GgufTokenType { kNormal = 1, kUnknown, kControl, kUserDefined, kUnused, kByte };

absl::Status NotOnePerToken(absl::string_view key) {
  return absl::InvalidArgumentError(absl::StrCat(key, " does not have one entry for each token"));
}

TokenSpec MakeToken(const std::string& spelling, int64_t type, bool sentence_piece) {
  if (type == kControl || type == kUnknown) return {spelling, TokenRole::kControl};
  if (type == kUserDefined) return {spelling, TokenRole::kAdded};
  if (type == kUnused) return {};  // padding, which has a made-up name
  return OrdinaryToken(spelling, sentence_piece, /*has_byte_tokens=*/sentence_piece);
}

absl::Status ReadTokens(const Metadata& metadata, TokenizerSpec& spec) {
  SHOAL_ASSIGN_OR_RETURN(const auto spellings, metadata.GetStrings("tokenizer.ggml.tokens"));
  constexpr absl::string_view kTypesKey = "tokenizer.ggml.token_type";
  std::span<const int64_t> types;
  if (metadata.Has(kTypesKey)) {
    SHOAL_ASSIGN_OR_RETURN(types, metadata.GetInts(kTypesKey));
    if (types.size() != spellings.size()) return NotOnePerToken(kTypesKey);
  }
  for (size_t id = 0; id < spellings.size(); ++id) {
    const int64_t type = types.empty() ? int64_t{kNormal} : types[id];
    spec.tokens.push_back(MakeToken(spellings[id], type, spec.sentence_piece));
    if (type == kUnknown && spec.sentence_piece) spec.unknown = id;
  }
  return absl::OkStatus();
}

absl::Status ReadScores(const Metadata& metadata, TokenizerSpec& spec) {
  constexpr absl::string_view kScoresKey = "tokenizer.ggml.scores";
  SHOAL_ASSIGN_OR_RETURN(const auto scores, metadata.GetFloats(kScoresKey));
  if (scores.size() != spec.tokens.size()) return NotOnePerToken(kScoresKey);
  if (std::any_of(scores.begin(), scores.end(), [](double score) { return std::isnan(score); })) {
    return absl::InvalidArgumentError(absl::StrCat(kScoresKey, " holds a NaN"));
  }
  return DeriveMerges(scores, spec);
}

absl::Status ReadMerges(const Metadata& metadata, TokenizerSpec& spec) {
  SHOAL_ASSIGN_OR_RETURN(const auto merges, metadata.GetStrings("tokenizer.ggml.merges"));
  for (const std::string& merge : merges) SHOAL_RETURN_IF_ERROR(AddMerge(merge, spec));
  return absl::OkStatus();
}

absl::Status ReadSentencePiece(const Metadata& metadata, bool lists_merges, TextSpec& spec) {
  spec.tokenizer.sentence_piece = true;
  spec.text_wants_bos = true;
  SHOAL_ASSIGN_OR_RETURN(const bool prefix,
                         metadata.GetBool("tokenizer.ggml.add_space_prefix", !lists_merges));
  if (prefix) spec.tokenizer.space_prefix = SpacePrefix::kAlways;
  SHOAL_RETURN_IF_ERROR(ReadTokens(metadata, spec.tokenizer));
  return lists_merges ? ReadMerges(metadata, spec.tokenizer) : ReadScores(metadata, spec.tokenizer);
}

absl::Status ReadByteLevel(const Metadata& metadata, TextSpec& spec) {
  if (!metadata.Has("tokenizer.ggml.pre")) {
    return absl::InvalidArgumentError(
        "the file does not name its pre-tokenizer (tokenizer.ggml.pre); convert the model again");
  }
  SHOAL_ASSIGN_OR_RETURN(const std::string name, metadata.GetString("tokenizer.ggml.pre"));
  SHOAL_RETURN_IF_ERROR(UsePreTokenizer(name, spec));
  SHOAL_RETURN_IF_ERROR(ReadMerges(metadata, spec.tokenizer));
  return ReadTokens(metadata, spec.tokenizer);
}

absl::Status ReadSpecialTokens(const Metadata& metadata, TextSpec& spec) {
  struct Special {
    absl::string_view key;
    absl::string_view variable;
    int64_t sentence_piece_default;
    bool ends;
  };
  constexpr Special kSpecials[] = {{"bos", "bos_token", 1, false},
                                   {"eos", "eos_token", 2, true},
                                   {"eot", "", kNoToken, true},
                                   {"eom", "", kNoToken, true},
                                   {"unknown", "unk_token", kNoToken, false},
                                   {"padding", "pad_token", kNoToken, false}};
  const std::vector<TokenSpec>& tokens = spec.tokenizer.tokens;
  for (const Special& special : kSpecials) {
    const std::string key = absl::StrCat("tokenizer.ggml.", special.key, "_token_id");
    const int64_t fallback =
        spec.tokenizer.sentence_piece ? special.sentence_piece_default : kNoToken;
    SHOAL_ASSIGN_OR_RETURN(const int64_t id, metadata.GetInt(key, fallback));
    if (id == kNoToken || id == uint32_t{0xffffffff}) continue;  // Converters write both for none.
    if (id < 0 || id >= tokens.size()) {
      return absl::InvalidArgumentError(absl::StrCat(key, " is ", id, ", outside the vocabulary"));
    }
    if (special.key == "bos") spec.bos = id;
    if (special.ends) spec.end_tokens.push_back(id);
    if (!special.variable.empty()) spec.named_tokens.emplace(special.variable, tokens[id].bytes);
  }
  return absl::OkStatus();
}

}  // namespace

absl::StatusOr<TextSpec> ReadGgufText(const Metadata& metadata) {
  SHOAL_RETURN_IF_ERROR(CheckIsLanguageModel(metadata));
  TextSpec spec;
  SHOAL_ASSIGN_OR_RETURN(const std::string model, metadata.GetString("tokenizer.ggml.model"));
  if (model != "gpt2" && model != "llama" && model != "gemma4") {
    return absl::InvalidArgumentError(absl::StrCat(
        "unknown tokenizer ", Quoted(model), "; Shoal has byte-level BPE and SentencePiece BPE"));
  }
  SHOAL_RETURN_IF_ERROR(model == "gpt2" ? ReadByteLevel(metadata, spec)
                                        : ReadSentencePiece(metadata, model == "gemma4", spec));
  SHOAL_RETURN_IF_ERROR(ReadSpecialTokens(metadata, spec));
  SHOAL_ASSIGN_OR_RETURN(spec.text_wants_bos,
                         metadata.GetBool("tokenizer.ggml.add_bos_token", spec.text_wants_bos));
  if (metadata.GetBool("tokenizer.ggml.add_eos_token", false).value_or(false)) {
    spec.closing_token = metadata.GetInt("tokenizer.ggml.eos_token_id").value_or(kNoToken);
  }
  spec.text_wants_bos |= model == "gemma4";  // Its first files wrongly say no.
  // Publishers of GGUF files often take BOS out of the template, counting on the engine to add it.
  spec.chat_wants_bos = spec.text_wants_bos;
  SHOAL_ASSIGN_OR_RETURN(spec.chat_template, metadata.GetString("tokenizer.chat_template", ""));
  SHOAL_ASSIGN_OR_RETURN(spec.tool_use_template,
                         metadata.GetString("tokenizer.chat_template.tool_use", ""));
  return spec;
}

}  // namespace shoal
