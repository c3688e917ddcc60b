// Reads tokenizer.json and the files beside it.

#include <algorithm>
#include <filesystem>
#include <nlohmann/json.hpp>
#include <numeric>
#include <utility>

#include "absl/strings/escaping.h"
#include "absl/strings/match.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_replace.h"
#include "absl/strings/str_split.h"
#include "common/file.h"
#include "common/status_macros.h"
#include "model/formats/json_file.h"
#include "model/text/pre_tokenizers.h"
#include "model/text/text_spec.h"

namespace shoal {
namespace {

using Json = nlohmann::json;

// These read any value without throwing: one of another type counts as absent.
absl::string_view Text(const Json& value) {
  return value.is_string() ? absl::string_view(value.get_ref<const std::string&>()) : "";
}
absl::string_view Text(const Json& object, const char* key) {
  return Text(JsonMember(object, key));
}
bool Flag(const Json& object, const char* key, bool fallback = false) {
  const Json& value = JsonMember(object, key);
  return value.is_boolean() ? value.get<bool>() : fallback;
}

absl::Status Unsupported(absl::string_view what, const Json& value) {
  return absl::InvalidArgumentError(
      absl::StrCat("unknown or unsupported ", what, " ",
                   value.is_object() ? Quoted(Text(value, "type")) : Quoted(value.dump())));
}

// A normalizer, pre-tokenizer or post-processor as a flat list, with its Sequences opened.
void CollectSteps(const Json& step, const char* list_key, std::vector<const Json*>& steps) {
  if (Text(step, "type") == "Sequence") {
    for (const Json& inner : JsonMember(step, list_key)) CollectSteps(inner, list_key, steps);
  } else if (!step.is_null()) {
    steps.push_back(&step);
  }
}

std::vector<const Json*> Steps(const Json& tokenizer, const char* key, const char* list_key) {
  std::vector<const Json*> steps;
  CollectSteps(JsonMember(tokenizer, key), list_key, steps);
  return steps;
}

absl::Status ReadNormalizerStep(const Json& step, TokenizerSpec& spec) {
  const absl::string_view type = Text(step, "type");
  if (type == "NFC") {
    spec.nfc = true;
  } else if (type == "Prepend" && Text(step, "prepend") == "▁") {
    spec.space_prefix = SpacePrefix::kAlways;
  } else if (type == "Replace" && Text(JsonMember(step, "pattern"), "String") == " " &&
             Text(step, "content") == "▁") {
    spec.sentence_piece = true;
  } else {
    return Unsupported("normalizer", step);
  }
  return absl::OkStatus();
}

void ReadMetaspace(const Json& step, TokenizerSpec& spec) {
  spec.sentence_piece = true;
  const absl::string_view scheme = Text(step, "prepend_scheme");
  if (scheme != "never" && Flag(step, "add_prefix_space", true) &&
      spec.space_prefix == SpacePrefix::kNever) {
    spec.space_prefix = scheme == "first" ? SpacePrefix::kFirstIfMissing : SpacePrefix::kIfMissing;
  }
  if (Flag(step, "split", true)) spec.split_patterns.emplace_back(" [^ ]*");
}

absl::Status ReadPreTokenizer(const std::vector<const Json*>& steps, TokenizerSpec& spec) {
  bool byte_level = false;
  for (const Json* next : steps) {
    const Json& step = *next;
    const absl::string_view type = Text(step, "type");
    const absl::string_view regex = Text(JsonMember(step, "pattern"), "Regex");
    const bool is_first = next == steps.front();
    // The normalizer has left no space to split at.
    if (spec.sentence_piece && is_first && type == "Split" &&
        Text(JsonMember(step, "pattern"), "String") == " " && !Flag(step, "invert"))
      continue;
    // Removing what does not match removes nothing, with a pattern that ends so.
    const bool isolates = Text(step, "behavior") == "Isolated" ||
                          (Text(step, "behavior") == "Removed" && Flag(step, "invert") &&
                           absl::EndsWith(regex, R"(|\s+)"));
    // After ByteLevel or Metaspace, a pattern would see spellings and not the text.
    if (byte_level || spec.sentence_piece) return Unsupported("order of pre-tokenizers at", step);
    if (type == "ByteLevel" && (is_first || !Flag(step, "add_prefix_space"))) {
      byte_level = true;
      if (Flag(step, "add_prefix_space")) spec.space_prefix = SpacePrefix::kIfMissing;
      if (Flag(step, "use_regex", true)) spec.split_patterns.emplace_back(kGpt2Pattern);
    } else if (type == "Split" && isolates && !regex.empty()) {
      spec.split_patterns.emplace_back(regex);
    } else if (type == "Digits") {
      spec.split_patterns.emplace_back(Flag(step, "individual_digits") ? R"(\p{N})" : R"(\p{N}+)");
    } else if (type == "Metaspace" && is_first && Text(step, "replacement") == "▁") {
      ReadMetaspace(step, spec);
    } else {
      return Unsupported("pre-tokenizer", step);
    }
  }
  if (byte_level == spec.sentence_piece) {
    return absl::InvalidArgumentError("the tokenizer is neither byte-level nor SentencePiece BPE");
  }
  return absl::OkStatus();
}

absl::Status SetToken(const Json& id, TokenSpec token, TokenizerSpec& spec) {
  constexpr uint64_t kMaxTokens = 1 << 22;
  if (!id.is_number_unsigned() || id.get<uint64_t>() >= kMaxTokens) {
    return absl::InvalidArgumentError(
        absl::StrCat("the token ", Quoted(token.bytes), " has no valid id"));
  }
  const size_t index = id.get<uint64_t>();
  if (index >= spec.tokens.size()) spec.tokens.resize(index + 1);
  spec.tokens[index] = std::move(token);
  return absl::OkStatus();
}

absl::Status ReadBpe(const Json& model, TokenizerSpec& spec) {
  const Json& vocabulary = JsonMember(model, "vocab");
  const Json& merges = JsonMember(model, "merges");
  const bool untyped = JsonMember(model, "type").is_null();  // as in GPT-2's own file
  if (!(untyped || Text(model, "type") == "BPE") || !vocabulary.is_object() || !merges.is_array()) {
    return Unsupported("tokenizer model", model);
  }
  for (const char* option : {"dropout", "continuing_subword_prefix", "end_of_word_suffix"}) {
    const Json& value = JsonMember(model, option);
    const bool unset = value.is_string() ? Text(value).empty() : value.is_null() || value == 0;
    if (!unset) return Unsupported(option, value);
  }
  spec.prefer_whole_words = Flag(model, "ignore_merges");
  const bool has_byte_tokens = spec.sentence_piece && Flag(model, "byte_fallback");
  for (auto entry = vocabulary.begin(); entry != vocabulary.end(); ++entry) {
    SHOAL_RETURN_IF_ERROR(
        SetToken(*entry, OrdinaryToken(entry.key(), spec.sentence_piece, has_byte_tokens), spec));
    if (spec.sentence_piece && entry.key() == Text(model, "unk_token"))
      spec.unknown = entry->get<int32_t>();
  }
  for (const Json& merge : merges) {
    if (merge.is_array() && merge.size() == 2) {
      AddMerge(Text(merge[0]), Text(merge[1]), spec);
    } else {
      SHOAL_RETURN_IF_ERROR(AddMerge(Text(merge), spec));
    }
  }
  return absl::OkStatus();
}

absl::Status ReadAddedToken(const Json& id, const Json& added, TokenizerSpec& spec) {
  const absl::string_view text = Text(added, "content");
  if (Flag(added, "single_word")) {
    return absl::InvalidArgumentError(
        absl::StrCat("the added token ", Quoted(text), " has single_word, which is not supported"));
  }
  // Spaces reach such a token only by merges, since it is matched before they become marks.
  if (spec.sentence_piece && !Flag(added, "special") && !text.empty() &&
      absl::StrReplaceAll(text, {{"▁", ""}}).empty()) {
    return SetToken(id, OrdinaryToken(text, /*sentence_piece=*/true, /*has_byte_tokens=*/false),
                    spec);
  }
  return SetToken(id,
                  {.bytes = std::string(text),
                   .role = Flag(added, "special") ? TokenRole::kControl : TokenRole::kAdded,
                   .normalized = Flag(added, "normalized"),
                   .strips_left = Flag(added, "lstrip"),
                   .strips_right = Flag(added, "rstrip")},
                  spec);
}

int32_t FindToken(const TokenizerSpec& spec, absl::string_view bytes) {
  const auto found = std::find_if(spec.tokens.rbegin(), spec.tokens.rend(),
                                  [&](const TokenSpec& token) { return token.bytes == bytes; });
  return bytes.empty() ? kNoToken : spec.tokens.rend() - found - 1;
}

absl::Status ReadTokenizer(const Json& tokenizer, TextSpec& spec) {
  for (const Json* step : Steps(tokenizer, "normalizer", "normalizers")) {
    SHOAL_RETURN_IF_ERROR(ReadNormalizerStep(*step, spec.tokenizer));
  }
  SHOAL_RETURN_IF_ERROR(
      ReadPreTokenizer(Steps(tokenizer, "pre_tokenizer", "pretokenizers"), spec.tokenizer));
  SHOAL_RETURN_IF_ERROR(ReadBpe(JsonMember(tokenizer, "model"), spec.tokenizer));
  for (const Json& added : JsonMember(tokenizer, "added_tokens")) {
    SHOAL_RETURN_IF_ERROR(ReadAddedToken(JsonMember(added, "id"), added, spec.tokenizer));
  }
  for (const Json* step : Steps(tokenizer, "post_processor", "processors")) {
    const Json& layout = JsonMember(*step, "single");
    if (!layout.is_array() || layout.empty()) continue;
    spec.bos = FindToken(spec.tokenizer, Text(JsonMember(layout[0], "SpecialToken"), "id"));
    spec.text_wants_bos = spec.bos != kNoToken;
    spec.closing_token =
        FindToken(spec.tokenizer, Text(JsonMember(layout.back(), "SpecialToken"), "id"));
  }
  return absl::OkStatus();
}

// Each line is a token in base64, and its id. The pattern is in the maker's code, which the config
// names.
absl::Status ReadTiktoken(const std::string& path, const Json& config, TextSpec& spec) {
  const Json& classes = JsonMember(JsonMember(config, "auto_map"), "AutoTokenizer");
  if (classes.empty() || !absl::StrContains(Text(classes.front()), "tokenization_kimi.")) {
    return absl::InvalidArgumentError(
        "Shoal knows the pattern only of Kimi's tiktoken files; use a GGUF file of this model");
  }
  SHOAL_RETURN_IF_ERROR(UsePreTokenizer("kimi-k2", spec));
  SHOAL_ASSIGN_OR_RETURN(const std::string file, ReadFile(path, size_t{1} << 28));
  for (const absl::string_view line :
       absl::StrSplit(file, absl::ByAnyChar("\r\n"), absl::SkipEmpty())) {
    const std::pair<absl::string_view, absl::string_view> fields = absl::StrSplit(line, ' ');
    TokenSpec token{.role = TokenRole::kMerged};
    uint64_t id = 0;
    if (!absl::Base64Unescape(fields.first, &token.bytes) ||
        !absl::SimpleAtoi(fields.second, &id)) {
      return absl::InvalidArgumentError(absl::StrCat(Quoted(line), " is not a token and its id"));
    }
    SHOAL_RETURN_IF_ERROR(SetToken(id, std::move(token), spec.tokenizer));
  }
  std::vector<double> scores(spec.tokenizer.tokens.size());
  std::iota(scores.rbegin(), scores.rend(), 0);
  return DeriveMerges(scores, spec.tokenizer);
}

// Fine-tunes often declare their turn markers here and leave tokenizer.json as it was.
absl::Status ReadConfiguredTokens(const Json& config, TokenizerSpec& spec) {
  const Json& tokens = JsonMember(config, "added_tokens_decoder");
  for (auto entry = tokens.begin(); tokens.is_object() && entry != tokens.end(); ++entry) {
    const Json id = ParseJson(entry.key()).value_or(Json());
    SHOAL_RETURN_IF_ERROR(ReadAddedToken(id, *entry, spec));
  }
  return absl::OkStatus();
}

void ReadNamedTokens(const Json& config, TextSpec& spec) {
  for (const char* name : {"bos_token", "eos_token", "unk_token", "pad_token", "sep_token",
                           "cls_token", "mask_token"}) {
    const Json& value = JsonMember(config, name);
    const absl::string_view text = value.is_object() ? Text(value, "content") : Text(value);
    if (!text.empty()) spec.named_tokens.emplace(name, text);
  }
}

void ReadEndTokens(const Json& config, TextSpec& spec) {
  // Iterating over a single number visits that number.
  for (const Json& id : JsonMember(config, "eos_token_id")) {
    if (id.is_number_unsigned() && id.get<uint64_t>() < spec.tokenizer.tokens.size()) {
      spec.end_tokens.push_back(id.get<int32_t>());
    }
  }
}

bool Exists(const std::string& path) {
  std::error_code ignored;
  return std::filesystem::exists(std::filesystem::symlink_status(path, ignored));
}

absl::StatusOr<Json> ReadOptionalJson(const std::string& path) {
  return Exists(path) ? ReadJsonFile(path) : Json();
}

// A template in a file of its own takes the place of one in tokenizer_config.json.
absl::Status ReadTemplate(const std::string& path, const Json& config, absl::string_view name,
                          std::string& source) {
  if (Exists(path)) {
    SHOAL_ASSIGN_OR_RETURN(source, ReadTemplateFile(path));
    return absl::OkStatus();
  }
  for (const Json& entry : JsonMember(config, "chat_template")) {
    if (entry.is_string() && name == "default") source = std::string(Text(entry));
    if (Text(entry, "name") == name) source = std::string(Text(entry, "template"));
  }
  return absl::OkStatus();
}

}  // namespace

absl::StatusOr<TextSpec> ReadHuggingFaceText(const std::string& folder) {
  const std::string prefix = folder + "/";
  const std::string config_path = prefix + "tokenizer_config.json";
  SHOAL_ASSIGN_OR_RETURN(const Json config, ReadOptionalJson(config_path));
  TextSpec spec;
  if (const std::string path = prefix + "tokenizer.json"; Exists(path)) {
    SHOAL_ASSIGN_OR_RETURN(const Json tokenizer, ReadJsonFile(path));
    SHOAL_RETURN_IF_ERROR(WithContext(ReadTokenizer(tokenizer, spec), path));
  } else if (const std::string ranks = prefix + "tiktoken.model"; Exists(ranks)) {
    SHOAL_RETURN_IF_ERROR(WithContext(ReadTiktoken(ranks, config, spec), ranks));
  } else {
    return absl::InvalidArgumentError(folder +
                                      ": there is no tokenizer.json; use a GGUF file of this "
                                      "model, or save the tokenizer with transformers");
  }
  SHOAL_RETURN_IF_ERROR(WithContext(ReadConfiguredTokens(config, spec.tokenizer), config_path));
  ReadNamedTokens(config, spec);
  SHOAL_ASSIGN_OR_RETURN(const Json names, ReadOptionalJson(prefix + "special_tokens_map.json"));
  ReadNamedTokens(names, spec);
  for (const auto& [name, text] : spec.named_tokens) {
    const int32_t id = FindToken(spec.tokenizer, text);
    if (id == kNoToken) continue;
    if (name == "bos_token" && spec.bos == kNoToken) spec.bos = id;
    if (name == "eos_token") spec.end_tokens.push_back(id);
  }
  spec.text_wants_bos = Flag(config, "add_bos_token", spec.text_wants_bos);

  for (const char* file : {"config.json", "generation_config.json"}) {
    SHOAL_ASSIGN_OR_RETURN(const Json settings, ReadOptionalJson(prefix + file));
    ReadEndTokens(settings, spec);
  }
  // Some models that can see have a template only for their processor.
  SHOAL_ASSIGN_OR_RETURN(const Json processor, ReadOptionalJson(prefix + "chat_template.json"));
  spec.chat_template = std::string(Text(processor, "chat_template"));
  SHOAL_RETURN_IF_ERROR(
      ReadTemplate(prefix + "chat_template.jinja", config, "default", spec.chat_template));
  SHOAL_RETURN_IF_ERROR(ReadTemplate(prefix + "additional_chat_templates/tool_use.jinja", config,
                                     "tool_use", spec.tool_use_template));
  return spec;
}

}  // namespace shoal
