#include "model/text/text_spec.h"

#include <algorithm>
#include <array>
#include <charconv>
#include <functional>
#include <optional>
#include <utility>

#include "absl/container/flat_hash_set.h"
#include "absl/strings/match.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_replace.h"
#include "absl/strings/strip.h"
#include "common/file.h"
#include "common/status_macros.h"
#include "common/utf8.h"

namespace shoal {
namespace {

// In GPT-2's alphabet a visible Latin-1 character stands for itself, and the other bytes take the
// code points from 256 on, in order. This maps a code point to its byte, or to -1.
constexpr auto kByteOfCode = [] {
  std::array<int, 256 + 68> table{};
  int next = 256;
  for (int byte = 0; byte < 256; ++byte) {
    const bool visible = (byte > 0x20 && byte < 0x7f) || (byte > 0xa0 && byte != 0xad);
    table[byte] = -1;
    table[visible ? byte : next++] = byte;
  }
  return table;
}();

std::optional<std::string> DecodeSpelling(absl::string_view spelling, bool sentence_piece) {
  if (sentence_piece) return absl::StrReplaceAll(spelling, {{"▁", " "}});
  std::string bytes;
  for (size_t at = 0; at < spelling.size();) {
    const Utf8Char c = CharAt(spelling, at);
    if (!c.valid() || c.code >= kByteOfCode.size() || kByteOfCode[c.code] < 0) return std::nullopt;
    bytes += static_cast<char>(kByteOfCode[c.code]);
    at += c.size;
  }
  return bytes;
}

std::optional<char> ParseByteToken(absl::string_view spelling) {
  uint8_t byte = 0;
  if (absl::ConsumePrefix(&spelling, "<0x") && absl::ConsumeSuffix(&spelling, ">") &&
      spelling.size() == 2 &&
      std::from_chars(spelling.begin(), spelling.end(), byte, 16).ptr == spelling.end()) {
    return static_cast<char>(byte);
  }
  return std::nullopt;
}

// Many files declare one end token, or none but the base model's, while the model uses these too.
constexpr absl::string_view kEndTokenNames[] = {"<|endoftext|>", "<|end_of_text|>",
                                                "<|im_end|>",    "<|eot_id|>",
                                                "<|eom_id|>",    "<|return|>",
                                                "<|call|>",      "<end_of_turn>",
                                                "<|EOT|>",       "[EOT]",
                                                "[EOS]",         "<｜end▁of▁sentence｜>",
                                                "<turn|>",       "<|tool_response>",
                                                "[e~["};

bool IsBetween(absl::string_view text, absl::string_view open, absl::string_view close) {
  return absl::ConsumePrefix(&text, open) && absl::ConsumeSuffix(&text, close) && !text.empty();
}

bool ShouldBeControl(const TokenSpec& token, bool is_bos_or_end) {
  const absl::string_view text = token.bytes;
  if (token.role == TokenRole::kAdded) {
    // DeepSeek and others do not mark turn markers such as <｜User｜>.
    return is_bos_or_end || IsBetween(text, "<|", "|>") || IsBetween(text, "<｜", "｜>");
  }
  // A model without a BOS may name an ordinary token, such as a comma, which must stay text.
  return is_bos_or_end && (IsBetween(text, "<", ">") || IsBetween(text, "[", "]"));
}

}  // namespace

void SettleTokenRoles(TextSpec& spec) {
  const auto named_bos = spec.named_tokens.find("bos_token");
  const absl::flat_hash_set<int32_t> declared_ends(spec.end_tokens.begin(), spec.end_tokens.end());
  for (int32_t id = 0; id < spec.tokenizer.tokens.size(); ++id) {
    TokenSpec& token = spec.tokenizer.tokens[id];
    const bool known_end =
        std::count(std::begin(kEndTokenNames), std::end(kEndTokenNames), token.bytes) > 0;
    if (known_end) spec.end_tokens.push_back(id);
    const bool is_bos = id == spec.bos ||
                        (named_bos != spec.named_tokens.end() && named_bos->second == token.bytes);
    if (token.bytes == "<think>" || token.bytes == "</think>") {
      token.role = TokenRole::kAdded;  // Replies show them, and clients send them back.
    } else if (ShouldBeControl(token, is_bos || known_end || declared_ends.contains(id))) {
      token.role = TokenRole::kControl;
    }
  }
}

absl::StatusOr<std::string> ReadTemplateFile(const std::string& path) {
  SHOAL_ASSIGN_OR_RETURN(std::string source, ReadFile(path, size_t{1} << 20));
  if (absl::StrContains(source, '\0')) {
    return absl::InvalidArgumentError(path + ": not UTF-8 text; save the template as UTF-8");
  }
  if (!absl::StrContains(source, "{{") && !absl::StrContains(source, "{%")) {
    return absl::InvalidArgumentError(path + ": not a chat template, since it has no {{ or {% tag");
  }
  return source;
}

TokenSpec OrdinaryToken(absl::string_view spelling, bool sentence_piece, bool has_byte_tokens) {
  if (const std::optional<char> byte = ParseByteToken(spelling); byte && has_byte_tokens) {
    return {std::string(1, *byte), TokenRole::kByte};
  }
  std::optional<std::string> bytes = DecodeSpelling(spelling, sentence_piece);
  if (!bytes) return {std::string(spelling), TokenRole::kUnused};
  return {*std::move(bytes), TokenRole::kMerged};
}

absl::Status TokenTooLong(absl::string_view token) {
  return absl::InvalidArgumentError(
      absl::StrCat("the token ", Quoted(token), " is longer than ", kMaxTokenBytes, " bytes"));
}

void AddMerge(absl::string_view left, absl::string_view right, TokenizerSpec& spec) {
  std::optional<std::string> left_bytes = DecodeSpelling(left, spec.sentence_piece);
  std::optional<std::string> right_bytes = DecodeSpelling(right, spec.sentence_piece);
  // No text reaches a token outside the alphabet, so its merges cannot apply.
  if (left_bytes && right_bytes) {
    const int32_t rank = spec.merges.size();
    spec.merges.push_back({*std::move(left_bytes), *std::move(right_bytes), rank});
  }
}

absl::Status DeriveMerges(std::span<const double> scores, TokenizerSpec& spec) {
  std::vector<double> best_first(scores.begin(), scores.end());
  std::sort(best_first.begin(), best_first.end(), std::greater<>());
  absl::flat_hash_set<absl::string_view> known;
  for (const TokenSpec& token : spec.tokens) {
    if (token.role == TokenRole::kMerged) known.insert(token.bytes);
  }
  for (size_t id = 0; id < spec.tokens.size(); ++id) {
    if (spec.tokens[id].role != TokenRole::kMerged) continue;
    const absl::string_view bytes = spec.tokens[id].bytes;
    if (bytes.size() > kMaxTokenBytes) return TokenTooLong(bytes);
    const int32_t rank =
        std::lower_bound(best_first.begin(), best_first.end(), scores[id], std::greater<>()) -
        best_first.begin();
    for (size_t cut = 1; cut < bytes.size(); ++cut) {
      if (known.contains(bytes.substr(0, cut)) && known.contains(bytes.substr(cut))) {
        spec.merges.push_back(
            {std::string(bytes.substr(0, cut)), std::string(bytes.substr(cut)), rank});
      }
    }
  }
  return absl::OkStatus();
}

absl::Status AddMerge(absl::string_view pair, TokenizerSpec& spec) {
  const size_t space = pair.find(' ', 1);
  if (space == absl::string_view::npos) {
    return absl::InvalidArgumentError(absl::StrCat("the merge ", Quoted(pair), " is not a pair"));
  }
  AddMerge(pair.substr(0, space), pair.substr(space + 1), spec);
  return absl::OkStatus();
}

}  // namespace shoal
