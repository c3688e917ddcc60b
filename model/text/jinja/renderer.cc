#include <algorithm>
#include <ctime>
#include <string>
#include <utility>
#include <vector>

#include "model/text/jinja/builtins.h"
#include "model/text/jinja/operators.h"
#include "model/text/jinja/printing.h"
#include "model/text/jinja/syntax.h"
#include "model/text/jinja/template.h"

namespace shoal::jinja {
namespace {

constexpr absl::string_view kFunctions[] = {"namespace", "dict", "range", "raise_exception",
                                            "strftime_now"};

Value Range(Runtime& rt, const std::vector<Value>& bounds) {
  if (bounds.empty() || bounds.size() > 3) return rt.Fail({"range takes one to three integers"});
  for (const Value& bound : bounds) {
    if (!bound.is_integral()) return rt.Reject(bound, "make a range of");
  }
  const int64_t stop = bounds[bounds.size() > 1].integer();
  const int64_t step = bounds.size() > 2 ? bounds[2].integer() : 1;
  if (step == 0) return rt.Fail({"a range's step is zero"});
  constexpr size_t kLongestRange = 100'000;  // as in Jinja's sandbox
  std::vector<Value> items;
  for (int64_t i = bounds.size() > 1 ? bounds[0].integer() : 0; step > 0 ? i < stop : i > stop;) {
    if (items.size() == kLongestRange) return rt.Fail({"a range is longer than 100000"});
    items.push_back(Value::Int(i));
    if (__builtin_add_overflow(i, step, &i)) break;
  }
  return rt.List(std::move(items));
}

Value FormatTime(Runtime& rt, const Value& format, absl::Time now) {
  if (!format.is(Kind::kString)) return rt.Reject(format, "format a time by");
  if (format.text().size() > 256) return rt.Fail({"a time format is longer than 256 bytes"});
  rt.Spend(format.text().size());
  const std::tm time = absl::ToTM(now, absl::UTCTimeZone());
  char buffer[4096];
  const size_t size =
      std::strftime(buffer, sizeof buffer, std::string(format.bytes()).c_str(), &time);
  return rt.String({buffer, size}, format.text().OriginOf(0, format.text().size()));
}

// Walks the syntax tree of one rendering.
class Renderer {
 public:
  Renderer(Runtime& rt, const Value& variables, absl::Time now)
      : rt_(rt), variables_(variables), now_(now) {}

  // Runs `body` in a scope of its own, and returns its output.
  TracedText Capture(const Node& body) {
    const ScopeGuard scope(*this, current_);
    TracedText out;
    Execute(body, out);
    return out;
  }

 private:
  enum class Flow { kNext, kBreak, kContinue };

  struct Scope {
    int parent;  // an index into scopes_, or -1
    int64_t serial;
    std::vector<std::pair<absl::string_view, Value>> variables;
  };

  // A macro sees the scope that defined it, for as long as that scope is open.
  struct Closure {
    const Node* definition;
    int scope;
    int64_t serial;
  };

  class ScopeGuard {
   public:
    ScopeGuard(Renderer& renderer, int parent) : renderer_(renderer), outer_(renderer.current_) {
      renderer.current_ = renderer.scopes_.size();
      renderer.scopes_.push_back({parent, renderer.scopes_opened_++, {}});
    }
    ScopeGuard(const ScopeGuard&) = delete;
    ScopeGuard& operator=(const ScopeGuard&) = delete;
    ~ScopeGuard() {
      renderer_.scopes_.pop_back();
      renderer_.current_ = outer_;
    }

   private:
    Renderer& renderer_;
    int outer_;
  };

  Value* FindInScope(int scope, absl::string_view name) {
    auto& variables = scopes_[scope].variables;
    rt_.Spend(variables.size() * (1 + name.size() / 32) / 8);
    for (auto& [key, value] : variables) {
      if (key == name) return &value;
    }
    return nullptr;
  }

  void Define(absl::string_view name, const Value& value) {
    if (Value* existing = FindInScope(current_, name)) {
      *existing = value;
    } else {
      scopes_[current_].variables.emplace_back(name, value);
    }
  }

  Value Lookup(absl::string_view name) {
    rt_.Spend(scopes_.size() / 8);
    for (int scope = current_; scope >= 0; scope = scopes_[scope].parent) {
      if (const Value* value = FindInScope(scope, name)) return *value;
    }
    if (const auto at = FindName(rt_, variables_, name)) return variables_.items()[*at];
    const bool is_function = std::count(std::begin(kFunctions), std::end(kFunctions), name) > 0;
    return rt_.Named(is_function ? Kind::kFunction : Kind::kUndefined, name);
  }

  void Assign(const Node& target, const Value& value) {
    if (target.syntax == Syntax::kName) return Define(target.text, value);
    if (target.syntax == Syntax::kAttribute) {
      const Value object = Evaluate(target[0]);
      if (!object.is(Kind::kNamespace)) rt_.Reject(object, "set an attribute of");
      return SetItem(rt_, object, rt_.String(target.text), value);
    }
    const std::vector<Value> items = Iterate(rt_, value);
    if (items.size() != target.children.size()) {
      rt_.Fail({"cannot unpack ", std::to_string(items.size()), " values into ",
                std::to_string(target.children.size()), " names"});
    }
    for (size_t i = 0; i < items.size() && rt_.ok(); ++i) Assign(target[i], items[i]);
  }

  Flow Execute(const Node& node, TracedText& out) {
    const Runtime::Nesting nesting(rt_);
    if (!rt_.ok()) return Flow::kBreak;
    rt_.set_line(node.line);
    switch (node.syntax) {
      case Syntax::kBody:
        for (const auto& statement : node.children) {
          if (const Flow flow = Execute(*statement, out); flow != Flow::kNext) return flow;
        }
        break;
      case Syntax::kData:
        rt_.Append(out, node.text);
        break;
      case Syntax::kOutput:
        Print(rt_, Evaluate(node[0]), out);
        break;
      case Syntax::kSet:
        Assign(node[0], Evaluate(node[1]));
        break;
      case Syntax::kMacro:
        Define(node.text, Close(node));
        break;
      case Syntax::kCallBlock:
        Print(rt_, EvaluateCall(node[1], Close(node[0])), out);
        break;
      case Syntax::kIf:
        return If(node, out);
      case Syntax::kFor:
        return For(node, out);
      case Syntax::kWith:
        return With(node, out);
      case Syntax::kContinue:
        return Flow::kContinue;
      default:
        return Flow::kBreak;
    }
    return Flow::kNext;
  }

  Flow If(const Node& node, TracedText& out) {
    size_t at = 0;
    for (; at + 1 < node.children.size(); at += 2) {
      if (Evaluate(node[at]).truthy()) return Execute(node[at + 1], out);
    }
    return at < node.children.size() ? Execute(node[at], out) : Flow::kNext;
  }

  Flow For(const Node& node, TracedText& out) {
    std::vector<Value> kept = Iterate(rt_, Evaluate(node[1]));
    if (!node[2].constant.truthy()) {
      std::erase_if(kept, [&](const Value& item) {
        const ScopeGuard scope(*this, current_);
        Assign(node[0], item);
        return !Evaluate(node[2]).truthy();
      });
    }
    const Value items = rt_.List(std::move(kept));
    for (size_t i = 0; i < items.items().size(); ++i) {
      const ScopeGuard scope(*this, current_);
      Assign(node[0], items.items()[i]);
      Define("loop", Value::Loop(items, i));
      if (Execute(node[3], out) == Flow::kBreak) break;
    }
    if (items.truthy()) return Flow::kNext;
    const ScopeGuard scope(*this, current_);
    return Execute(node[4], out);
  }

  Flow With(const Node& node, TracedText& out) {
    std::vector<Value> values;
    for (size_t i = 0; i + 1 < node.children.size(); ++i) values.push_back(Evaluate(node[i][1]));
    const ScopeGuard scope(*this, current_);
    for (size_t i = 0; i < values.size(); ++i) Assign(node[i][0], values[i]);
    return Execute(*node.children.back(), out);
  }

  Value Evaluate(const Node& node) {
    const Runtime::Nesting nesting(rt_);
    if (!rt_.ok()) return {};
    rt_.set_line(node.line);
    switch (node.syntax) {
      case Syntax::kString:
        return rt_.String(node.text);
      case Syntax::kName:
        return Lookup(node.text);
      case Syntax::kAttribute:
        return GetAttribute(rt_, Evaluate(node[0]), node.text);
      case Syntax::kCall:
        return EvaluateCall(node, {});
      case Syntax::kBuiltin:
        return EvaluateBuiltin(node);
      case Syntax::kNot:
        return Value::Bool(!Evaluate(node[0]).truthy());
      case Syntax::kAnd:
      case Syntax::kOr: {
        Value left = Evaluate(node[0]);
        return left.truthy() == (node.syntax == Syntax::kOr) ? left : Evaluate(node[1]);
      }
      case Syntax::kComparison:
        return Value::Bool(EvaluateComparison(node));
      case Syntax::kConditional:
        return Evaluate(node[Evaluate(node[0]).truthy() ? 1 : 2]);
      case Syntax::kCapture:
        return rt_.String(Capture(node[0]));
      case Syntax::kConstant:
        return node.constant;
      default:
        return EvaluateOperation(node);
    }
  }

  // The expressions that need the values of all their children.
  Value EvaluateOperation(const Node& node) {
    std::vector<Value> v;
    v.reserve(node.children.size());
    for (const auto& child : node.children) v.push_back(Evaluate(*child));
    if (node.syntax == Syntax::kArithmetic) return Arithmetic(rt_, node.text, v[0], v[1]);
    if (node.syntax == Syntax::kItem) return GetItem(rt_, v[0], v[1]);
    if (node.syntax == Syntax::kSlice) return Slice(rt_, v[0], v[1], v[2], v[3]);
    if (node.syntax == Syntax::kList) return rt_.List(std::move(v));
    if (node.syntax == Syntax::kTuple) return rt_.List(std::move(v), Kind::kTuple);
    Value dict = rt_.Dict({}, {});
    for (size_t i = 0; i < v.size(); i += 2) SetItem(rt_, dict, v[i], v[i + 1]);
    return dict;
  }

  bool EvaluateComparison(const Node& node) {
    Value left = Evaluate(node[0]);
    for (size_t i = 1; i < node.children.size(); ++i) {
      Value right = Evaluate(node[i][0]);
      if (!Compare(rt_, node[i].text, left, right)) return false;
      left = std::move(right);
    }
    return true;
  }

  Arguments EvaluateArguments(const Node& call) {
    Arguments arguments;
    for (size_t i = 1; i < call.children.size() && rt_.ok(); ++i) {
      const Node& node = call[i];
      if (node.syntax == Syntax::kKeyword) {
        arguments.named.emplace_back(rt_.String(node.text), Evaluate(node[0]));
      } else if (node.syntax != Syntax::kSpread) {
        arguments.positional.push_back(Evaluate(node));
      } else if (node.text == "*") {
        for (const Value& item : Iterate(rt_, Evaluate(node[0]))) {
          arguments.positional.push_back(item);
        }
      } else {
        for (const Value& entry : Entries(rt_, Evaluate(node[0]))) {
          arguments.named.emplace_back(entry.items()[0], entry.items()[1]);
        }
      }
    }
    return arguments;
  }

  Value EvaluateBuiltin(const Node& node) {
    const Value subject = Evaluate(node[0]);
    if (node.builtin == nullptr) return rt_.Fail({"unknown filter or test '", node.text, "'"});
    return Apply(node.builtin, {rt_, subject, EvaluateArguments(node)});
  }

  Value EvaluateCall(const Node& node, const Value& caller) {
    const Value callee = Evaluate(node[0]);
    const Arguments arguments = EvaluateArguments(node);
    if (!rt_.ok()) return {};
    if (callee.is(Kind::kMacro)) return CallMacro(closures_[callee.integer()], arguments, caller);
    if (callee.is(Kind::kFunction)) return CallFunction(callee.bytes(), arguments);
    if (!callee.is(Kind::kMethod)) return rt_.Reject(callee, "call");
    const Value& receiver = callee.items()[0];
    return Apply(FindMethod(receiver.kind(), callee.bytes()), {rt_, receiver, arguments});
  }

  Value CallFunction(absl::string_view name, const Arguments& arguments) {
    if (name == "range") return Range(rt_, arguments.positional);
    if (name == "strftime_now") return FormatTime(rt_, arguments.Get(0, "format"), now_);
    if (name == "raise_exception") {
      return rt_.Fail({ToString(rt_, arguments.Get(0, "message")).bytes()});
    }
    Value dict = rt_.Dict({}, {}, name == "dict" ? Kind::kDict : Kind::kNamespace);
    Update(rt_, dict, arguments);
    return dict;
  }

  Value Close(const Node& macro) {
    rt_.Spend(sizeof(Closure));  // Closures are never freed, so the steps bound their memory.
    closures_.push_back({&macro, current_, scopes_[current_].serial});
    return Value::Macro(closures_.size() - 1);
  }

  Value CallMacro(Closure closure, const Arguments& arguments, const Value& caller) {
    const Node& macro = *closure.definition;
    if (closure.scope >= scopes_.size() || scopes_[closure.scope].serial != closure.serial) {
      return rt_.Fail({"macro '", macro.text, "' is called after the block that defined it"});
    }
    const ScopeGuard scope(*this, closure.scope);
    if (caller.is(Kind::kMacro)) Define("caller", caller);
    BindParameters(macro, arguments);
    TracedText out;
    const int line = rt_.line();
    Execute(*macro.children.back(), out);
    rt_.set_line(line);
    return rt_.String(std::move(out));
  }

  void BindParameters(const Node& macro, const Arguments& arguments) {
    const size_t count = macro.children.size() - 1;
    size_t used = 0;
    for (size_t i = 0; i < count && rt_.Spend(1 + arguments.named.size()); ++i) {
      const Value* given = arguments.Find(i, macro[i].text);
      used += given != nullptr;
      Define(macro[i].text, given ? *given : Evaluate(macro[i][0]));
    }
    if (used < arguments.positional.size() + arguments.named.size()) {
      rt_.Fail({"macro '", macro.text, "' is given an argument that it does not take"});
    }
  }

  Runtime& rt_;
  const Value& variables_;
  const absl::Time now_;
  std::vector<Scope> scopes_;
  int current_ = -1;
  int64_t scopes_opened_ = 0;
  std::vector<Closure> closures_;
};

}  // namespace

absl::StatusOr<TracedText> Template::Render(Runtime& runtime, const Value& variables,
                                            absl::Time now) const {
  TracedText text = Renderer(runtime, variables, now).Capture(*root_);
  if (runtime.ok()) return text;
  return absl::InvalidArgumentError("line " + std::to_string(runtime.line()) + ": " +
                                    runtime.error());
}

}  // namespace shoal::jinja
