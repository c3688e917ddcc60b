#include "model/text/jinja/expression_parser.h"

#include <algorithm>
#include <array>
#include <charconv>

#include "absl/strings/ascii.h"

namespace shoal::jinja {
namespace {

// Both keep recursion shallow: the first the parser's, the second that of whatever walks the tree.
constexpr int kMaxParserDepth = 150;
constexpr int kMaxTreeHeight = 300;

// From the loosest binding to the tightest.
constexpr std::array<absl::string_view, 4> kBinaryOperators[] = {
    {"+", "-"}, {"~"}, {"*", "/", "//", "%"}, {"**"}};

}  // namespace

ExpressionParser::ExpressionParser(std::vector<Token> tokens) : tokens_(std::move(tokens)) {}

ExpressionParser::Level::Level(ExpressionParser& parser) : parser_(parser) {
  if (++parser.depth_ > kMaxParserDepth) parser.Fail("nesting is too deep");
}

const Token& ExpressionParser::Peek(size_t ahead) const {
  return tokens_[std::min(position_ + ahead, tokens_.size() - 1)];
}

Token ExpressionParser::Next() {
  line_ = Peek().line;
  return tokens_[std::min(position_++, tokens_.size() - 1)];
}

bool ExpressionParser::At(absl::string_view text, size_t ahead) const {
  const Token& token = Peek(ahead);
  return (token.kind == TokenKind::kSymbol || token.kind == TokenKind::kName) && token.text == text;
}

bool ExpressionParser::Accept(absl::string_view text) {
  if (!At(text)) return false;
  Next();
  return true;
}

void ExpressionParser::Expect(absl::string_view text) {
  if (!Accept(text)) FailExpecting("'" + std::string(text) + "'");
}

std::string ExpressionParser::ExpectName() {
  if (Peek().kind != TokenKind::kName) FailExpecting("a name");
  return Next().text;
}

void ExpressionParser::Fail(const std::string& message) {
  if (ok()) error_ = "line " + std::to_string(Peek().line) + ": " + message;
  position_ = tokens_.size();
}

void ExpressionParser::FailExpecting(const std::string& expected) {
  const Token& token = Peek();
  if (token.kind == TokenKind::kError) return Fail(token.text);
  Fail("expected " + expected + " but found " +
       (token.kind == TokenKind::kEnd ? "the end" : "'" + token.text.substr(0, 40) + "'"));
}

NodePtr ExpressionParser::Make(Syntax syntax, absl::string_view text, NodePtr first,
                               NodePtr second) {
  auto node = std::make_unique<Node>();
  node->syntax = syntax;
  node->line = line_;
  node->text = std::string(text);
  if (first) Add(*node, std::move(first));
  if (second) Add(*node, std::move(second));
  return node;
}

NodePtr ExpressionParser::MakeConstant(const Value& value) {
  NodePtr node = Make(Syntax::kConstant);
  node->constant = value;
  return node;
}

void ExpressionParser::Add(Node& parent, NodePtr child) {
  parent.height = std::max(parent.height, child->height + 1);
  parent.children.push_back(std::move(child));
  if (parent.height > kMaxTreeHeight) Fail("nesting is too deep");
}

NodePtr ExpressionParser::ExpressionList(bool allow_conditional) {
  NodePtr first = Expression(allow_conditional);
  if (!At(",")) return first;
  NodePtr tuple = Make(Syntax::kTuple, "", std::move(first));
  while (Accept(",") && !At(")") && !At("%}") && !At("}}")) {
    Add(*tuple, Expression(allow_conditional));
  }
  return tuple;
}

NodePtr ExpressionParser::Expression(bool allow_conditional) {
  const Level level(*this);
  NodePtr node = Logical(/*is_or=*/true);
  while (allow_conditional && Accept("if")) {
    node = Make(Syntax::kConditional, "", Logical(/*is_or=*/true), std::move(node));
    Add(*node, Accept("else") ? Expression() : MakeConstant({}));
  }
  return node;
}

NodePtr ExpressionParser::Logical(bool is_or) {
  const auto operand = [&] { return is_or ? Logical(false) : Negation(); };
  NodePtr node = operand();
  while (Accept(is_or ? "or" : "and")) {
    node = Make(is_or ? Syntax::kOr : Syntax::kAnd, "", std::move(node), operand());
  }
  return node;
}

NodePtr ExpressionParser::Negation() {
  if (!Accept("not")) return Comparison();
  const Level level(*this);
  return Make(Syntax::kNot, "", Negation());
}

NodePtr ExpressionParser::Comparison() {
  NodePtr node = Binary(0);
  for (bool first = true;; first = false) {
    std::string op;
    if (At("not") && At("in", 1)) {
      op = Next().text + " ";
    } else if (!(At("==") || At("!=") || At("<") || At("<=") || At(">") || At(">=") || At("in"))) {
      return node;
    }
    op += Next().text;
    if (first) node = Make(Syntax::kComparison, "", std::move(node));
    Add(*node, Make(Syntax::kKeyword, op, Binary(0)));
  }
}

NodePtr ExpressionParser::Binary(size_t precedence) {
  if (precedence == std::size(kBinaryOperators)) return Unary(/*allow_filters=*/true);
  const auto& operators = kBinaryOperators[precedence];
  NodePtr node = Binary(precedence + 1);
  while (std::any_of(operators.begin(), operators.end(), [&](auto op) { return At(op); })) {
    const std::string op = Next().text;
    node = Make(Syntax::kArithmetic, op, std::move(node), Binary(precedence + 1));
  }
  return node;
}

NodePtr ExpressionParser::Unary(bool allow_filters) {
  NodePtr node;
  if (At("-") || At("+")) {
    const Level level(*this);
    NodePtr sign = MakeConstant(Value::Int(Next().text == "-" ? -1 : 1));
    node = Make(Syntax::kArithmetic, "*", std::move(sign), Unary(/*allow_filters=*/false));
  } else {
    node = Postfix(Primary());
  }
  while (allow_filters && (At("|") || At("is"))) {
    node = Next().text == "|" ? Filter(std::move(node)) : Test(std::move(node));
  }
  return node;
}

bool ExpressionParser::MoreItems(absl::string_view close, bool first) {
  if (!first && !Accept(",") && !At(close)) FailExpecting("',' or '" + std::string(close) + "'");
  return !Accept(close) && ok();
}

NodePtr ExpressionParser::Primary() {
  if (Accept("true") || Accept("True")) return MakeConstant(Value::Bool(true));
  if (Accept("false") || Accept("False")) return MakeConstant(Value::Bool(false));
  if (Accept("none") || Accept("None")) return MakeConstant(Value::None());
  const TokenKind kind = Peek().kind;
  if (kind == TokenKind::kName) return Make(Syntax::kName, Next().text);
  if (kind == TokenKind::kInteger || kind == TokenKind::kFloat) return Number();
  NodePtr node;
  if (kind == TokenKind::kString) {
    node = Make(Syntax::kString);
    while (Peek().kind == TokenKind::kString) node->text += Next().text;
  } else if (Accept("(")) {
    node = At(")") ? Make(Syntax::kTuple) : ExpressionList();
    Expect(")");
  } else if (Accept("[")) {
    node = Make(Syntax::kList);
    while (MoreItems("]", node->children.empty())) Add(*node, Expression());
  } else if (Accept("{")) {
    node = Make(Syntax::kDict);
    while (MoreItems("}", node->children.empty())) {
      Add(*node, Expression());
      Expect(":");
      Add(*node, Expression());
    }
  } else {
    FailExpecting("an expression");
    node = MakeConstant({});
  }
  return node;
}

NodePtr ExpressionParser::Number() {
  std::string digits = absl::AsciiStrToLower(Peek().text);
  std::erase(digits, '_');
  const char* begin = digits.data();
  const char* end = begin + digits.size();
  const bool is_float = Peek().kind == TokenKind::kFloat;
  const char letter = digits.size() > 1 ? digits[1] : 0;
  const int base = letter == 'x' ? 16 : letter == 'o' ? 8 : letter == 'b' ? 2 : 10;
  double real = 0;
  int64_t integer = 0;
  const auto result = is_float ? std::from_chars(begin, end, real)
                               : std::from_chars(begin + (base == 10 ? 0 : 2), end, integer, base);
  if (result.ec != std::errc() || result.ptr != end) FailExpecting("a number that fits in 64 bits");
  Next();
  return MakeConstant(is_float ? Value::Float(real) : Value::Int(integer));
}

NodePtr ExpressionParser::Postfix(NodePtr node) {
  while (true) {
    if (Accept(".")) {
      node = Peek().kind == TokenKind::kInteger
                 ? Make(Syntax::kItem, "", std::move(node), Number())
                 : Make(Syntax::kAttribute, ExpectName(), std::move(node));
    } else if (Accept("[")) {
      node = Subscript(std::move(node));
      Expect("]");
    } else if (Accept("(")) {
      node = Make(Syntax::kCall, "", std::move(node));
      ArgumentList(*node);
    } else {
      return node;
    }
  }
}

NodePtr ExpressionParser::Subscript(NodePtr object) {
  NodePtr start = At(":") ? MakeConstant(Value::None()) : Expression();
  if (!At(":")) return Make(Syntax::kItem, "", std::move(object), std::move(start));
  NodePtr slice = Make(Syntax::kSlice, "", std::move(object), std::move(start));
  for (int bound = 0; bound < 2; ++bound) {
    Add(*slice, Accept(":") && !At(":") && !At("]") ? Expression() : MakeConstant(Value::None()));
  }
  return slice;
}

void ExpressionParser::ArgumentList(Node& call) {
  for (bool first = true; MoreItems(")", first); first = false) {
    const bool spread = At("*") || At("**");
    if (spread || (Peek().kind == TokenKind::kName && At("=", 1))) {
      const std::string name = Next().text;
      if (!spread) Next();
      Add(call, Make(spread ? Syntax::kSpread : Syntax::kKeyword, name, Expression()));
    } else {
      Add(call, Expression());
    }
  }
}

NodePtr ExpressionParser::BuiltinName(NodePtr subject, bool is_test) {
  NodePtr node = Make(Syntax::kBuiltin, ExpectName(), std::move(subject));
  node->builtin = is_test ? FindTest(node->text) : FindFilter(node->text);
  if (node->builtin == nullptr && open_conditions_ == 0) {
    Fail(std::string(is_test ? "unknown test '" : "unknown filter '") + node->text + "'");
  }
  return node;
}

NodePtr ExpressionParser::Filter(NodePtr subject) {
  NodePtr node = BuiltinName(std::move(subject), /*is_test=*/false);
  if (Accept("(")) ArgumentList(*node);
  return node;
}

NodePtr ExpressionParser::Test(NodePtr subject) {
  const bool negated = Accept("not");
  NodePtr node = BuiltinName(std::move(subject), /*is_test=*/true);
  const bool operand_follows = Peek().kind != TokenKind::kSymbol || At("[") || At("{");
  if (Accept("(")) {
    ArgumentList(*node);
  } else if (operand_follows && !At("else") && !At("or") && !At("and") && !At("if")) {
    Add(*node, Postfix(Primary()));
  }
  return negated ? Make(Syntax::kNot, "", std::move(node)) : std::move(node);
}

}  // namespace shoal::jinja
