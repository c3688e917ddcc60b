// Jinja's tests (`x is name`).

#include "model/text/jinja/builtins.h"
#include "model/text/jinja/operators.h"
#include "model/text/jinja/printing.h"

namespace shoal::jinja {
namespace {

template <Kind... kKinds>
Value KindTest(const Call& c) {
  return Value::Bool((c.self.is(kKinds) || ...));
}

template <char... kOperator>
Value ComparisonTest(const Call& c) {
  static constexpr char kName[] = {kOperator..., 0};
  return Value::Bool(Compare(c.rt, kName, c.self, c.args.Get(0, "")));
}

Value HasRemainder(const Call& c, const Value& divisor, int remainder) {
  return Value::Bool(Equal(c.rt, Arithmetic(c.rt, "%", c.self, divisor), Value::Int(remainder)));
}

Value AskString(const Call& c, absl::string_view method) {
  return FindMethod(Kind::kString, method)({c.rt, ToString(c.rt, c.self), {}});
}

Value SameAsTest(const Call& c) {
  const Value other = c.args.Get(0, "");
  return Value::Bool(c.self.kind() == other.kind() && c.self.SharesContents(other) &&
                     c.self.number() == other.number());
}

constexpr NamedBuiltin kTests[] = {
    {"defined", [](const Call& c) { return Value::Bool(!c.self.is(Kind::kUndefined)); }},
    {"undefined", KindTest<Kind::kUndefined>},
    {"none", KindTest<Kind::kNone>},
    {"string", KindTest<Kind::kString>},
    {"mapping", KindTest<Kind::kDict>},
    {"boolean", KindTest<Kind::kBool>},
    {"integer", KindTest<Kind::kInt>},
    {"float", KindTest<Kind::kFloat>},
    {"number", KindTest<Kind::kBool, Kind::kInt, Kind::kFloat>},
    {"sequence", KindTest<Kind::kUndefined, Kind::kString, Kind::kList, Kind::kTuple, Kind::kDict>},
    {"iterable", KindTest<Kind::kUndefined, Kind::kString, Kind::kList, Kind::kTuple, Kind::kDict,
                          Kind::kIterator, Kind::kLoop>},
    {"callable", KindTest<Kind::kUndefined, Kind::kMacro, Kind::kFunction, Kind::kMethod>},
    {"true", [](const Call& c) { return Value::Bool(c.self.is(Kind::kBool) && c.self.truthy()); }},
    {"false",
     [](const Call& c) { return Value::Bool(c.self.is(Kind::kBool) && !c.self.truthy()); }},
    {"odd", [](const Call& c) { return HasRemainder(c, Value::Int(2), 1); }},
    {"even", [](const Call& c) { return HasRemainder(c, Value::Int(2), 0); }},
    {"divisibleby", [](const Call& c) { return HasRemainder(c, c.args.Get(0, "num"), 0); }},
    {"lower", [](const Call& c) { return AskString(c, "islower"); }},
    {"upper", [](const Call& c) { return AskString(c, "isupper"); }},
    {"sameas", SameAsTest},
    {"in", ComparisonTest<'i', 'n'>},
    {"==", ComparisonTest<'=', '='>},
    {"eq", ComparisonTest<'=', '='>},
    {"equalto", ComparisonTest<'=', '='>},
    {"!=", ComparisonTest<'!', '='>},
    {"ne", ComparisonTest<'!', '='>},
    {"<", ComparisonTest<'<'>},
    {"lt", ComparisonTest<'<'>},
    {"lessthan", ComparisonTest<'<'>},
    {"<=", ComparisonTest<'<', '='>},
    {"le", ComparisonTest<'<', '='>},
    {">", ComparisonTest<'>'>},
    {"gt", ComparisonTest<'>'>},
    {"greaterthan", ComparisonTest<'>'>},
    {">=", ComparisonTest<'>', '='>},
    {"ge", ComparisonTest<'>', '='>},
};

}  // namespace

Builtin FindTest(absl::string_view name) { return FindIn(kTests, name); }

}  // namespace shoal::jinja
