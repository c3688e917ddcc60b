#include "model/text/jinja/value.h"

#include <bit>

namespace shoal::jinja {
namespace {

const Object& OrEmpty(const std::shared_ptr<Object>& object) {
  static const Object* const kEmpty = new Object;
  return object ? *object : *kEmpty;
}

}  // namespace

// Out of line: inlined at every use, these would double the engine's size and compile time.
Value::Value(const Value&) = default;
Value::Value(Value&&) noexcept = default;
Value& Value::operator=(const Value&) = default;
Value& Value::operator=(Value&&) noexcept = default;
Value::~Value() = default;

Value Value::Float(double value) { return Value(Kind::kFloat, std::bit_cast<int64_t>(value)); }

Value Value::Loop(const Value& list, int64_t position) {
  Value loop(Kind::kLoop, position);
  loop.object_ = list.object_;
  return loop;
}

Value Value::AsMarkup() const {
  Value markup = *this;
  if (is(Kind::kString)) markup.scalar_ = 1;
  return markup;
}

double Value::number() const {
  return is(Kind::kFloat) ? std::bit_cast<double>(scalar_) : static_cast<double>(scalar_);
}

const TracedText& Value::text() const { return OrEmpty(object_).text; }
const std::vector<Value>& Value::keys() const { return OrEmpty(object_).keys; }
const std::vector<Value>& Value::items() const { return OrEmpty(object_).items; }

bool Value::truthy() const {
  if (is_nothing()) return false;
  if (is_number()) return number() != 0;
  if (is(Kind::kString)) return !text().empty();
  if (is(Kind::kList) || is(Kind::kTuple) || is(Kind::kDict)) return !items().empty();
  return true;
}

const char* Value::type_name() const {
  static constexpr const char* kNames[] = {"undefined", "none", "bool",  "int",      "float",
                                           "string",    "list", "tuple", "iterator", "dict",
                                           "namespace", "loop", "macro", "function", "method"};
  return kNames[static_cast<int>(kind_)];
}

const Value* Arguments::Find(size_t position, absl::string_view name) const {
  if (position < positional.size()) return &positional[position];
  for (const auto& [key, value] : named) {
    if (!name.empty() && key.bytes() == name) return &value;
  }
  return nullptr;
}

Value Arguments::Get(size_t position, absl::string_view name, const Value& fallback) const {
  const Value* value = Find(position, name);
  return value ? *value : fallback;
}

}  // namespace shoal::jinja
