#ifndef SHOAL_MODEL_TEXT_JINJA_EXPRESSION_PARSER_H_
#define SHOAL_MODEL_TEXT_JINJA_EXPRESSION_PARSER_H_

#include <cstddef>
#include <memory>
#include <string>
#include <utility>
#include <vector>

#include "absl/strings/string_view.h"
#include "model/text/jinja/lexer.h"
#include "model/text/jinja/syntax.h"

namespace shoal::jinja {

using NodePtr = std::unique_ptr<Node>;

// A cursor over tokens that parses Jinja's expressions. After the first error it sees only the end
// of input, so that every loop stops, and the nodes that it returns are meaningless but never null.
class ExpressionParser {
 public:
  explicit ExpressionParser(std::vector<Token> tokens);

  bool ok() const { return error_.empty(); }
  // "line N: what is wrong".
  const std::string& error() const { return error_; }

 protected:
  // Counts one level of recursion while it lives.
  class Level {
   public:
    explicit Level(ExpressionParser& parser);
    Level(const Level&) = delete;
    Level& operator=(const Level&) = delete;
    ~Level() { --parser_.depth_; }

   private:
    ExpressionParser& parser_;
  };

  const Token& Peek(size_t ahead = 0) const;
  Token Next();
  // These match a symbol or a name.
  bool At(absl::string_view text, size_t ahead = 0) const;
  bool Accept(absl::string_view text);
  void Expect(absl::string_view text);
  std::string ExpectName();
  void Fail(const std::string& message);
  void FailExpecting(const std::string& expected);

  NodePtr Make(Syntax syntax, absl::string_view text = "", NodePtr first = nullptr,
               NodePtr second = nullptr);
  NodePtr MakeConstant(const Value& value);
  void Add(Node& parent, NodePtr child);

  NodePtr Expression(bool allow_conditional = true);
  // Expressions between commas, which make a tuple if there is a comma.
  NodePtr ExpressionList(bool allow_conditional = true);
  // Parses `name(arguments)`, after the bar.
  NodePtr Filter(NodePtr subject);

  // Jinja reports an unknown filter or test under a condition only if it is reached.
  int open_conditions_ = 0;

 private:
  NodePtr Logical(bool is_or);
  NodePtr Negation();
  NodePtr Comparison();
  NodePtr Binary(size_t precedence);
  NodePtr Unary(bool allow_filters);
  NodePtr Primary();
  NodePtr Number();
  NodePtr Postfix(NodePtr node);
  NodePtr Subscript(NodePtr object);
  NodePtr Test(NodePtr subject);
  NodePtr BuiltinName(NodePtr subject, bool is_test);
  // Parses a call's arguments, after the opening parenthesis.
  void ArgumentList(Node& call);
  // Steps over the comma before any item but the first. False once `close` has been passed.
  bool MoreItems(absl::string_view close, bool first);

  std::vector<Token> tokens_;
  size_t position_ = 0;
  int line_ = 1;  // of the token last taken
  int depth_ = 0;
  std::string error_;
};

}  // namespace shoal::jinja

#endif  // SHOAL_MODEL_TEXT_JINJA_EXPRESSION_PARSER_H_
