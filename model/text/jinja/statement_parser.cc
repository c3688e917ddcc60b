#include <initializer_list>
#include <string>
#include <utility>

#include "model/text/jinja/expression_parser.h"
#include "model/text/jinja/template.h"

namespace shoal::jinja {
namespace {

constexpr size_t kMaxSourceBytes = size_t{1} << 20;

class StatementParser : public ExpressionParser {
 public:
  using ExpressionParser::ExpressionParser;

  NodePtr Document() {
    NodePtr body = Body({});
    if (Peek().kind != TokenKind::kEnd) FailExpecting("the end");
    return body;
  }

 private:
  // Parses up to a tag named in `ends`, and stops before its name.
  NodePtr Body(std::initializer_list<absl::string_view> ends) {
    const Level level(*this);
    NodePtr body = Make(Syntax::kBody);
    while (ok()) {
      if (Peek().kind == TokenKind::kData) {
        Add(*body, Make(Syntax::kData, Next().text));
      } else if (Accept("{{")) {
        Add(*body, Make(Syntax::kOutput, "", ExpressionList()));
        Expect("}}");
      } else if (Accept("{%")) {
        for (absl::string_view end : ends) {
          if (At(end)) return body;
        }
        Add(*body, Statement());
        Expect("%}");
      } else if (ends.size() == 0) {
        break;
      } else {
        FailExpecting("'" + std::string(*ends.begin()) + "' for the block opened on line " +
                      std::to_string(body->line));
      }
    }
    return body;
  }

  // Ends the open tag, and parses the block after it.
  NodePtr Block(std::initializer_list<absl::string_view> ends) {
    Accept(":");
    Expect("%}");
    return Body(ends);
  }

  // A block that `break` and `continue` cannot leave, with the name of its end tag.
  NodePtr SealedBlock(absl::string_view end) {
    const bool in_loop = std::exchange(in_loop_, false);
    NodePtr body = Block({end});
    in_loop_ = in_loop;
    Expect(end);
    return body;
  }

  NodePtr Statement() {
    if (Accept("if")) return If();
    if (Accept("for")) return For();
    if (Accept("set")) return Set();
    if (Accept("with")) return With();
    if (Accept("macro")) return Macro();
    if (Accept("call")) return CallBlock();
    if (Accept("filter")) return Make(Syntax::kOutput, "", FilteredBlock("endfilter", true));
    if (Accept("generation")) return Make(Syntax::kWith, "", SealedBlock("endgeneration"));
    if (in_loop_ && Accept("break")) return Make(Syntax::kBreak);
    if (in_loop_ && Accept("continue")) return Make(Syntax::kContinue);
    if (Peek().kind == TokenKind::kName) Fail("unexpected tag '" + Peek().text + "'");
    FailExpecting("the name of a tag");
    return Make(Syntax::kBody);
  }

  NodePtr If() {
    NodePtr node = Make(Syntax::kIf);
    ++open_conditions_;
    do {
      Add(*node, ExpressionList(/*allow_conditional=*/false));
      Add(*node, Block({"endif", "elif", "else"}));
    } while (Accept("elif"));
    if (Accept("else")) Add(*node, Block({"endif"}));
    --open_conditions_;
    Expect("endif");
    return node;
  }

  NodePtr For() {
    NodePtr node = Make(Syntax::kFor, "", Targets());
    Expect("in");
    Add(*node, ExpressionList(/*allow_conditional=*/false));
    Add(*node, Accept("if") ? Expression() : MakeConstant(Value::Bool(true)));
    if (At("recursive")) Fail("recursive loops are not supported");
    const bool in_loop = std::exchange(in_loop_, true);
    Add(*node, Block({"endfor", "else"}));
    in_loop_ = in_loop;
    Add(*node, Accept("else") ? Block({"endfor"}) : Make(Syntax::kBody));
    Expect("endfor");
    return node;
  }

  NodePtr Target() {
    const Level level(*this);
    if (Accept("(")) {
      NodePtr inner = Targets();
      Expect(")");
      return inner;
    }
    NodePtr name = Make(Syntax::kName, ExpectName());
    return Accept(".") ? Make(Syntax::kAttribute, ExpectName(), std::move(name)) : std::move(name);
  }

  NodePtr Targets() {
    NodePtr first = Target();
    if (!At(",")) return first;
    NodePtr tuple = Make(Syntax::kTuple, "", std::move(first));
    while (Accept(",") && !At(")") && !At("in") && !At("=")) Add(*tuple, Target());
    return tuple;
  }

  NodePtr Set() {
    NodePtr node = Make(Syntax::kSet, "", Targets());
    Add(*node, Accept("=") ? ExpressionList() : FilteredBlock("endset", Accept("|")));
    return node;
  }

  // An expression for a block's output, passed through the filters that its tag names.
  NodePtr FilteredBlock(absl::string_view end, bool has_filter) {
    NodePtr node = Make(Syntax::kCapture);
    Node& capture = *node;
    for (; has_filter; has_filter = Accept("|")) node = Filter(std::move(node));
    Add(capture, SealedBlock(end));
    if (node.get() != &capture) node->height += capture.height;
    return node;
  }

  NodePtr With() {
    NodePtr node = Make(Syntax::kWith);
    while (ok() && !At("%}")) {
      if (!node->children.empty()) Expect(",");
      NodePtr target = Target();
      Expect("=");
      Add(*node, Make(Syntax::kSet, "", std::move(target), Expression()));
    }
    Add(*node, Block({"endwith"}));
    Expect("endwith");
    return node;
  }

  // Parses a macro's parameters, after the opening parenthesis.
  void Parameters(Node& macro) {
    while (ok() && !Accept(")")) {
      const std::string name = ExpectName();
      Add(macro, Make(Syntax::kKeyword, name, Accept("=") ? Expression() : MakeConstant({})));
      if (!At(")")) Expect(",");
    }
  }

  NodePtr Macro() {
    NodePtr macro = Make(Syntax::kMacro, ExpectName());
    Expect("(");
    Parameters(*macro);
    Add(*macro, SealedBlock("endmacro"));
    return macro;
  }

  NodePtr CallBlock() {
    NodePtr caller = Make(Syntax::kMacro, "caller");
    if (Accept("(")) Parameters(*caller);
    NodePtr call = Expression();
    if (call->syntax != Syntax::kCall) FailExpecting("a call");
    Add(*caller, SealedBlock("endcall"));
    return Make(Syntax::kCallBlock, "", std::move(caller), std::move(call));
  }

  bool in_loop_ = false;
};

}  // namespace

absl::StatusOr<Template> Template::Parse(absl::string_view source) {
  if (source.size() > kMaxSourceBytes) {
    return absl::InvalidArgumentError("line 1: the template is larger than 1 MiB");
  }
  StatementParser parser(Tokenize(source));
  NodePtr root = parser.Document();
  if (!parser.ok()) return absl::InvalidArgumentError(parser.error());
  return Template(std::move(root));
}

}  // namespace shoal::jinja
