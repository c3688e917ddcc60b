// Jinja's filters (`x | name`).

#include <algorithm>
#include <charconv>
#include <cmath>
#include <optional>
#include <string>
#include <utility>

#include "model/text/jinja/builtins.h"
#include "model/text/jinja/operators.h"
#include "model/text/jinja/printing.h"
#include "model/text/jinja/strings.h"

namespace shoal::jinja {
namespace {

// Follows an `attribute` argument, which may be a dotted path. None selects the item itself.
Value Project(Runtime& rt, Value item, const Value& attribute) {
  if (attribute.is_nothing()) return item;
  if (!attribute.is(Kind::kString)) return GetItem(rt, item, attribute);
  for (const Value& part : Split(rt, attribute.text(), rt.String("."), -1, Side::kLeft)) {
    int64_t index = 0;
    const char* end = part.bytes().data() + part.text().size();
    const bool numeric = std::from_chars(part.bytes().data(), end, index).ptr == end;
    item = GetItem(rt, item, numeric ? Value::Int(index) : part);
  }
  return item;
}

std::vector<Value> ProjectAll(Runtime& rt, std::vector<Value> items, const Value& attribute,
                              bool case_sensitive = true) {
  for (size_t i = 0; i < items.size() && rt.ok(); ++i) {
    items[i] = Project(rt, items[i], attribute);
    if (!case_sensitive && items[i].is(Kind::kString)) {
      items[i] = ChangeCase(rt, items[i].text(), Case::kLower);
    }
  }
  return items;
}

Value Sorted(Runtime& rt, const std::vector<Value>& items, const Value& attribute,
             bool case_sensitive, bool reverse) {
  std::vector<Value> sorted;
  for (size_t at : SortedOrder(rt, ProjectAll(rt, items, attribute, case_sensitive), reverse)) {
    sorted.push_back(items[at]);
  }
  return rt.List(std::move(sorted));
}

Value SortFilter(const Call& c) {
  return Sorted(c.rt, Iterate(c.rt, c.self), c.args.Get(2, "attribute"),
                c.args.Get(1, "case_sensitive").truthy(), c.args.Get(0, "reverse").truthy());
}

Value DictSortFilter(const Call& c) {
  return Sorted(c.rt, Entries(c.rt, c.self), Value::Int(c.args.Get(1, "by").bytes() == "value"),
                c.args.Get(0, "case_sensitive").truthy(), c.args.Get(2, "reverse").truthy());
}

// The keys by which `min`, `max` and `unique` compare.
std::vector<Value> ComparisonKeys(const Call& c, const std::vector<Value>& items) {
  return ProjectAll(c.rt, items, c.args.Get(1, "attribute"),
                    c.args.Get(0, "case_sensitive").truthy());
}

template <bool kLargest>
Value ExtremeFilter(const Call& c) {
  const std::vector<Value> items = Iterate(c.rt, c.self);
  if (items.empty()) return {};
  return items[SortedOrder(c.rt, ComparisonKeys(c, items), kLargest).front()];
}

Value UniqueFilter(const Call& c) {
  const std::vector<Value> items = Iterate(c.rt, c.self);
  const std::vector<Value> keys = ComparisonKeys(c, items);
  const Value seen = c.rt.Dict({}, {});
  for (size_t i = 0; i < items.size(); ++i) {
    if (!FindKey(c.rt, seen, keys[i])) SetItem(c.rt, seen, keys[i], items[i]);
  }
  return c.rt.List(seen.items(), Kind::kIterator);
}

Value SumFilter(const Call& c) {
  Value sum = c.args.Get(1, "start", Value::Int(0));
  for (const Value& item : ProjectAll(c.rt, Iterate(c.rt, c.self), c.args.Get(0, "attribute"))) {
    if (c.rt.ok()) sum = Arithmetic(c.rt, "+", sum, item);
  }
  return sum;
}

// Applies the filter or test that the argument at `position` names, with the arguments after it.
Value ApplyNamed(const Call& c, Builtin (*find)(absl::string_view), size_t position,
                 const Value& item) {
  const Runtime::Nesting nesting(c.rt);
  const Value name = c.args.Get(position, "");
  const Builtin function = find(name.bytes());
  if (function == nullptr) return c.rt.Fail({"unknown filter or test '", name.bytes(), "'"});
  if (!c.rt.Spend(c.args.positional.size() + c.args.named.size())) return {};
  const Arguments rest{{c.args.positional.begin() + position + 1, c.args.positional.end()},
                       c.args.named};
  return Apply(function, {c.rt, item, rest});
}

// Jinja's lazy filters take anything false, such as none, for an empty list.
std::vector<Value> IterateIfTrue(const Call& c) {
  return c.self.truthy() ? Iterate(c.rt, c.self) : std::vector<Value>();
}

Value MapFilter(const Call& c) {
  std::vector<Value> items = IterateIfTrue(c);
  for (size_t i = 0; i < items.size() && c.rt.Spend(1 + c.args.named.size()); ++i) {
    if (c.args.positional.empty()) {
      items[i] = Project(c.rt, items[i], c.args.Get(0, "attribute"));
      if (items[i].is(Kind::kUndefined)) items[i] = c.args.Get(0, "default", items[i]);
    } else {
      items[i] = ApplyNamed(c, FindFilter, 0, items[i]);
    }
  }
  return c.rt.List(std::move(items), Kind::kIterator);
}

template <bool kKeep, bool kByAttribute>
Value SelectFilter(const Call& c) {
  constexpr size_t kTestPosition = kByAttribute ? 1 : 0;
  std::vector<Value> kept;
  for (const Value& item : IterateIfTrue(c)) {
    if (!c.rt.ok()) break;
    Value verdict = kByAttribute ? Project(c.rt, item, c.args.Get(0, "")) : item;
    if (c.args.positional.size() > kTestPosition) {
      verdict = ApplyNamed(c, FindTest, kTestPosition, verdict);
    }
    if (verdict.truthy() == kKeep) kept.push_back(item);
  }
  return c.rt.List(std::move(kept), Kind::kIterator);
}

template <int kIndex>
Value EndFilter(const Call& c) {
  const bool direct = c.self.is_sequence() || c.self.is(Kind::kString);
  return GetItem(c.rt, direct ? c.self : c.rt.List(Iterate(c.rt, c.self)), Value::Int(kIndex));
}

Value ReverseFilter(const Call& c) {
  const Value all =
      c.self.is(Kind::kString) ? c.self : c.rt.List(Iterate(c.rt, c.self), Kind::kIterator);
  return Slice(c.rt, all, Value::None(), Value::None(), Value::Int(-1));
}

Value JoinFilter(const Call& c) {
  return Join(c.rt, ProjectAll(c.rt, Iterate(c.rt, c.self), c.args.Get(1, "attribute")),
              ToString(c.rt, c.args.Get(0, "d")).text());
}

Value DefaultFilter(const Call& c) {
  const bool missing =
      c.self.is(Kind::kUndefined) || (c.args.Get(1, "boolean").truthy() && !c.self.truthy());
  return missing ? c.args.Get(0, "default_value", c.rt.String("")) : c.self;
}

// A string as it is, or that many spaces.
TracedText Indentation(Runtime& rt, const Value& width) {
  if (width.is(Kind::kString)) return width.text();
  TracedText spaces;
  rt.AppendRepeated(spaces, TracedText(" "), width.integer());
  return spaces;
}

// With the arguments that transformers gives it, not Jinja's own.
Value ToJsonFilter(const Call& c) {
  JsonStyle style{.ensure_ascii = c.args.Get(0, "ensure_ascii").truthy(),
                  .sort_keys = c.args.Get(3, "sort_keys").truthy()};
  if (const Value indent = c.args.Get(1, "indent"); !indent.is_nothing()) {
    style.indent = Indentation(c.rt, indent);
    style.item_separator = TracedText(",");
  }
  if (const Value separators = c.args.Get(2, "separators"); !separators.is_nothing()) {
    if (separators.items().size() != 2) return c.rt.Fail({"tojson takes two separators"});
    style.item_separator = separators.items()[0].text();
    style.key_separator = separators.items()[1].text();
  }
  return ToJson(c.rt, c.self, style);
}

Value IndentFilter(const Call& c) {
  if (!c.self.is(Kind::kString)) return c.rt.Reject(c.self, "indent");
  const TracedText indentation = Indentation(c.rt, c.args.Get(0, "width", Value::Int(4)));
  const bool first = c.args.Get(1, "first").truthy();
  const bool blank = c.args.Get(2, "blank").truthy();
  TracedText text = c.self.text();
  text.Append("\n");
  const std::vector<Value> lines = SplitLines(c.rt, text, /*keep_ends=*/false);
  TracedText out;
  for (size_t i = 0; i < lines.size(); ++i) {
    if (i > 0) c.rt.Append(out, "\n");
    if (i == 0 ? first : blank || lines[i].truthy()) c.rt.Append(out, indentation);
    c.rt.Append(out, lines[i].text());
  }
  return c.rt.String(std::move(out));
}

Value ReplaceFilter(const Call& c) {
  const Value count = c.args.Get(2, "count");
  return Replace(c.rt, ToString(c.rt, c.self).text(), ToString(c.rt, c.args.Get(0, "old")).text(),
                 ToString(c.rt, c.args.Get(1, "new")).text(),
                 count.is_nothing() ? -1 : count.integer());
}

Value TrimFilter(const Call& c) {
  const Value trimmed =
      Strip(c.rt, ToString(c.rt, c.self).text(), c.args.Get(0, "chars"), Side::kBoth);
  return c.self.is_markup() ? trimmed.AsMarkup() : trimmed;
}

template <Case kCase>
Value CaseFilter(const Call& c) {
  return ChangeCase(c.rt, ToString(c.rt, c.self).text(), kCase);
}

template <typename Number, typename... Base>
std::optional<Number> ParseNumber(const Value& string, Base... base) {
  absl::string_view text = StripSpace(string.bytes(), Side::kBoth);
  if (text.substr(0, 1) == "+") text.remove_prefix(1);
  Number number = 0;
  const auto result = std::from_chars(text.data(), text.data() + text.size(), number, base...);
  if (result.ec != std::errc() || result.ptr != text.data() + text.size()) return std::nullopt;
  return number;
}

std::optional<double> AsFloat(const Call& c) {
  if (c.self.is(Kind::kUndefined)) c.rt.Reject(c.self, "make a number of");
  if (c.self.is_number()) return c.self.number();
  return c.self.is(Kind::kString) ? ParseNumber<double>(c.self) : std::nullopt;
}

Value FloatFilter(const Call& c) {
  const std::optional<double> number = AsFloat(c);
  return number ? Value::Float(*number) : c.args.Get(0, "default", Value::Float(0));
}

Value IntFilter(const Call& c) {
  if (c.self.is_integral()) return Value::Int(c.self.integer());
  const int base = std::clamp<int64_t>(c.args.Get(1, "base", Value::Int(10)).integer(), 2, 36);
  if (c.self.is(Kind::kString)) {
    if (const auto exact = ParseNumber<int64_t>(c.self, base)) return Value::Int(*exact);
  }
  const std::optional<double> number = AsFloat(c);
  if (!number || !std::isfinite(*number)) return c.args.Get(0, "default", Value::Int(0));
  if (std::fabs(*number) >= 0x1p63) return c.rt.Fail({"an integer does not fit in 64 bits"});
  return Value::Int(static_cast<int64_t>(*number));
}

Value RoundFilter(const Call& c) {
  if (!c.self.is_number()) return c.rt.Reject(c.self, "round");
  const int64_t digits = std::clamp<int64_t>(c.args.Get(0, "precision").integer(), -300, 300);
  const Value method = c.args.Get(1, "method");
  const double scale = std::pow(10.0, digits);
  const double scaled = c.self.number() * scale;
  if (method.bytes() == "ceil") return Value::Float(std::ceil(scaled) / scale);
  if (method.bytes() == "floor") return Value::Float(std::floor(scaled) / scale);
  if (digits < 0) return Value::Float(std::nearbyint(scaled) / scale);
  if (c.self.is_integral()) return c.self;
  // Python rounds the exact value, which scaling first would not.
  const Value text = FormatPercent(c.rt, TracedText("%." + std::to_string(digits) + "f"), c.self);
  return Value::Float(ParseNumber<double>(text).value_or(0));
}

Value AbsFilter(const Call& c) {
  if (!c.self.is_number()) return c.rt.Reject(c.self, "take the absolute value of");
  return Arithmetic(c.rt, "*", c.self, Value::Int(c.self.number() < 0 ? -1 : 1));
}

Value ItemsFilter(const Call& c) {
  return c.rt.List(c.self.is(Kind::kUndefined) ? std::vector<Value>() : Entries(c.rt, c.self),
                   Kind::kIterator);
}

Value FormatFilter(const Call& c) {
  return FormatPercent(c.rt, ToString(c.rt, c.self).text(),
                       c.rt.List(c.args.positional, Kind::kTuple));
}

Value CenterFilter(const Call& c) {
  return Pad(c.rt, ToString(c.rt, c.self).text(), c.args.Get(0, "width", Value::Int(80)).integer(),
             TracedText(" "), Side::kBoth);
}

Value LengthFilter(const Call& c) { return Value::Int(Length(c.rt, c.self)); }
Value EscapeFilter(const Call& c) { return EscapeHtml(c.rt, c.self); }

constexpr NamedBuiltin kFilters[] = {
    {"length", LengthFilter},
    {"count", LengthFilter},
    {"tojson", ToJsonFilter},
    {"trim", TrimFilter},
    {"join", JoinFilter},
    {"items", ItemsFilter},
    {"default", DefaultFilter},
    {"d", DefaultFilter},
    {"string", [](const Call& c) { return ToString(c.rt, c.self); }},
    {"safe", [](const Call& c) { return ToString(c.rt, c.self).AsMarkup(); }},
    {"list", [](const Call& c) { return c.rt.List(Iterate(c.rt, c.self)); }},
    {"escape", EscapeFilter},
    {"e", EscapeFilter},
    {"replace", ReplaceFilter},
    {"indent", IndentFilter},
    {"center", CenterFilter},
    {"format", FormatFilter},
    {"lower", CaseFilter<Case::kLower>},
    {"upper", CaseFilter<Case::kUpper>},
    {"capitalize", CaseFilter<Case::kCapitalized>},
    {"title", CaseFilter<Case::kTitleAtSpaces>},
    {"int", IntFilter},
    {"float", FloatFilter},
    {"round", RoundFilter},
    {"abs", AbsFilter},
    {"first", EndFilter<0>},
    {"last", EndFilter<-1>},
    {"reverse", ReverseFilter},
    {"sort", SortFilter},
    {"dictsort", DictSortFilter},
    {"unique", UniqueFilter},
    {"min", ExtremeFilter<false>},
    {"max", ExtremeFilter<true>},
    {"sum", SumFilter},
    {"map", MapFilter},
    {"select", SelectFilter<true, false>},
    {"reject", SelectFilter<false, false>},
    {"selectattr", SelectFilter<true, true>},
    {"rejectattr", SelectFilter<false, true>},
};

}  // namespace

Builtin FindFilter(absl::string_view name) { return FindIn(kFilters, name); }

}  // namespace shoal::jinja
