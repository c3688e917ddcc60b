#ifndef SHOAL_MODEL_TEXT_TEXT_SPEC_H_
#define SHOAL_MODEL_TEXT_TEXT_SPEC_H_

#include <cstdint>
#include <map>
#include <span>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "absl/strings/string_view.h"
#include "model/formats/metadata.h"

namespace shoal {

inline constexpr int32_t kNoToken = -1;

enum class TokenRole : uint8_t {
  kUnused,   // never produced
  kMerged,   // an ordinary token, which BPE can produce
  kByte,     // SentencePiece's stand-in for one byte of a character that has no token
  kAdded,    // matched literally, before BPE
  kControl,  // matched literally, but only in trusted text
};

struct TokenSpec {
  std::string bytes;
  TokenRole role = TokenRole::kUnused;
  // How a literal token is matched: in normalized text, and with the white space beside it.
  bool normalized = false;
  bool strips_left = false;
  bool strips_right = false;
};

// Two tokens that BPE joins into the token for their joined bytes. The lowest rank goes first.
struct MergeSpec {
  std::string left;
  std::string right;
  int32_t rank;
};

// Which stretches of text between literal tokens are given a leading space.
enum class SpacePrefix : uint8_t {
  kNever,
  kAlways,
  kIfMissing,
  kFirstIfMissing,
};

// A BPE tokenizer, whatever file it came from. Tokens and merges hold plain bytes.
struct TokenizerSpec {
  std::vector<TokenSpec> tokens;
  std::vector<MergeSpec> merges;
  // BPE starts from characters, as in SentencePiece, and U+2581 reads as a space. Else from bytes.
  bool sentence_piece = false;
  // A word that is a token is taken whole, whatever the merges would make of it.
  bool prefer_whole_words = false;
  bool nfc = false;
  SpacePrefix space_prefix = SpacePrefix::kNever;
  // Applied in turn, each cutting every word before and after each match. See Splitter.
  std::vector<std::string> split_patterns;
  int32_t unknown = kNoToken;  // for what has neither a token nor byte tokens
};

// All that a model's files say about text.
struct TextSpec {
  TokenizerSpec tokenizer;
  int32_t bos = kNoToken;
  bool text_wants_bos = false;
  bool chat_wants_bos = false;       // even if the template writes none
  int32_t closing_token = kNoToken;  // follows a text that is to be embedded
  std::vector<int32_t> end_tokens;
  // Template variables such as bos_token, and their text.
  std::map<std::string, std::string> named_tokens;
  std::string chat_template;      // or empty
  std::string tool_use_template;  // for chats with tools, or empty
};

absl::StatusOr<TextSpec> ReadGgufText(const Metadata& metadata);
absl::StatusOr<TextSpec> ReadHuggingFaceText(const std::string& folder);

// Files often mislabel their tokens. Whatever the format, this decides which are control tokens,
// and adds the well-known end tokens.
void SettleTokenRoles(TextSpec& spec);

// Refuses what is plainly not a template, such as an empty file or one in UTF-16.
absl::StatusOr<std::string> ReadTemplateFile(const std::string& path);

// A token that is not literal. Files spell SentencePiece's with U+2581 for a space and <0x0A> for a
// byte, and others in GPT-2's alphabet of a printable character for each byte.
TokenSpec OrdinaryToken(absl::string_view spelling, bool sentence_piece, bool has_byte_tokens);

// Bounds the work for each token that is matched literally or cut into merges.
inline constexpr size_t kMaxTokenBytes = 1024;
absl::Status TokenTooLong(absl::string_view token);

// Adds the next merge, from the spellings of its two tokens, or from both with a space between.
void AddMerge(absl::string_view left, absl::string_view right, TokenizerSpec& spec);
absl::Status AddMerge(absl::string_view pair, TokenizerSpec& spec);
// SentencePiece and tiktoken join any two neighbours that make a token, the best score first.
absl::Status DeriveMerges(std::span<const double> scores, TokenizerSpec& spec);

}  // namespace shoal

#endif  // SHOAL_MODEL_TEXT_TEXT_SPEC_H_
