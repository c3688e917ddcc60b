#ifndef SHOAL_MODEL_TEXT_JINJA_SYNTAX_H_
#define SHOAL_MODEL_TEXT_JINJA_SYNTAX_H_

#include <memory>
#include <string>
#include <vector>

#include "model/text/jinja/builtins.h"
#include "model/text/jinja/value.h"

namespace shoal::jinja {

// The comments give a node's text and then its children.
enum class Syntax {
  // Expressions
  kConstant,
  kString,       // the string
  kName,         // the name
  kList,         // items...
  kTuple,        // items...
  kDict,         // key, value, ...
  kAttribute,    // the name; object
  kItem,         // object, key
  kSlice,        // object, start, stop, step
  kCall,         // callee, arguments...
  kBuiltin,      // a filter's or test's name; subject, arguments...
  kKeyword,      // an argument's or parameter's name; value
  kSpread,       // * or **; value
  kNot,          // operand
  kAnd,          // left, right
  kOr,           // left, right
  kArithmetic,   // the operator; left, right
  kComparison,   // first operand, then a kKeyword (operator; operand) for each link of the chain
  kConditional,  // condition, value if true, value if false
  kCapture,      // body, whose output is the value

  // Statements
  kBody,    // statements...
  kData,    // the text
  kOutput,  // expression
  kIf,      // condition, body, ..., and perhaps an else body
  kFor,     // target, iterable, filter, body, else body
  kSet,     // target, value
  kWith,    // kSet..., body
  kMacro,   // the name; a kKeyword for each parameter, body
  kBreak,
  kContinue,
  kCallBlock,  // kMacro for `caller`, kCall
};

struct Node {
  Syntax syntax;
  int line = 0;
  int height = 1;
  std::string text;
  Value constant;             // a kConstant's, which is never on a Runtime's heap
  Builtin builtin = nullptr;  // a kBuiltin's, if its name is known
  std::vector<std::unique_ptr<Node>> children;

  const Node& operator[](size_t i) const { return *children[i]; }
};

}  // namespace shoal::jinja

#endif  // SHOAL_MODEL_TEXT_JINJA_SYNTAX_H_
