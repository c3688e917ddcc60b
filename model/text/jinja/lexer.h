#ifndef SHOAL_MODEL_TEXT_JINJA_LEXER_H_
#define SHOAL_MODEL_TEXT_JINJA_LEXER_H_

#include <string>
#include <vector>

#include "absl/strings/string_view.h"

namespace shoal::jinja {

enum class TokenKind {
  kData,    // text outside tags, with white space control applied
  kSymbol,  // an operator, a bracket, or one of {{ }} {% %}
  kName,
  kString,  // with escapes decoded
  kInteger,
  kFloat,
  kEnd,
  kError,  // the text says what is wrong
};

struct Token {
  TokenKind kind;
  std::string text;
  int line;
};

// Splits a template as Jinja does with trim_blocks and lstrip_blocks. A byte order mark and the
// last newline are dropped, and CR LF reads as LF. The last token, and no other, is kEnd or kError.
std::vector<Token> Tokenize(absl::string_view source);

}  // namespace shoal::jinja

#endif  // SHOAL_MODEL_TEXT_JINJA_LEXER_H_
