#ifndef SHOAL_MODEL_TEXT_JINJA_VALUE_H_
#define SHOAL_MODEL_TEXT_JINJA_VALUE_H_

#include <cstddef>
#include <cstdint>
#include <memory>
#include <string>
#include <utility>
#include <vector>

#include "absl/strings/string_view.h"
#include "model/text/traced_text.h"

namespace shoal::jinja {

enum class Kind : uint8_t {
  kUndefined,  // text: the name that was missing
  kNone,
  kBool,
  kInt,
  kFloat,
  kString,
  kList,
  kTuple,
  kIterator,   // what filters such as `map` give: a list that is true even when empty
  kDict,       // keys and items, in the order of insertion
  kNamespace,  // keys and items
  kLoop,       // items: what the loop runs over; integer: its position
  kMacro,      // integer: the renderer's number for it
  kFunction,   // text: the name of a global function
  kMethod,     // text: its name; items: its receiver
};

struct Object;

// A Python value. Copies share their contents, as in Python. Every accessor is safe on every kind
// and gives zero or nothing where it does not apply. A value must not outlive its Runtime.
class Value {
 public:
  Value() = default;
  Value(const Value&);
  Value(Value&&) noexcept;
  Value& operator=(const Value&);
  Value& operator=(Value&&) noexcept;
  ~Value();

  static Value None() { return Value(Kind::kNone, 0); }
  static Value Bool(bool value) { return Value(Kind::kBool, value); }
  static Value Int(int64_t value) { return Value(Kind::kInt, value); }
  static Value Float(double value);
  static Value Macro(int64_t number) { return Value(Kind::kMacro, number); }
  static Value Loop(const Value& list, int64_t position);

  Kind kind() const { return kind_; }
  bool is(Kind kind) const { return kind_ == kind; }
  bool is_integral() const { return is(Kind::kBool) || is(Kind::kInt); }
  bool is_number() const { return is_integral() || is(Kind::kFloat); }
  bool is_sequence() const { return is(Kind::kList) || is(Kind::kTuple) || is(Kind::kIterator); }
  bool is_nothing() const { return is(Kind::kUndefined) || is(Kind::kNone); }
  bool truthy() const;
  const char* type_name() const;

  int64_t integer() const { return is(Kind::kFloat) ? 0 : scalar_; }
  double number() const;
  const TracedText& text() const;
  absl::string_view bytes() const { return text().bytes(); }
  const std::vector<Value>& keys() const;
  const std::vector<Value>& items() const;
  bool SharesContents(const Value& other) const { return object_ == other.object_; }

  // A string that went through the `safe` filter, which makes `+` escape its other side.
  bool is_markup() const { return is(Kind::kString) && scalar_ != 0; }
  Value AsMarkup() const;

 private:
  friend class Runtime;
  Value(Kind kind, int64_t scalar) : kind_(kind), scalar_(scalar) {}

  Kind kind_ = Kind::kUndefined;
  int64_t scalar_ = 0;
  std::shared_ptr<Object> object_;
};

struct Object {
  TracedText text;
  std::vector<Value> keys;
  std::vector<Value> items;
  size_t charged_bytes = 0;
  bool mutated = false;
};

// The arguments of a call.
struct Arguments {
  std::vector<Value> positional;
  std::vector<std::pair<Value, Value>> named;  // the names are strings

  // The argument at `position` or called `name`, or else null or `fallback`.
  const Value* Find(size_t position, absl::string_view name) const;
  Value Get(size_t position, absl::string_view name, const Value& fallback = {}) const;
};

}  // namespace shoal::jinja

#endif  // SHOAL_MODEL_TEXT_JINJA_VALUE_H_
