#ifndef SHOAL_MODEL_TEXT_JINJA_OPERATORS_H_
#define SHOAL_MODEL_TEXT_JINJA_OPERATORS_H_

#include <cstddef>
#include <optional>
#include <vector>

#include "absl/strings/string_view.h"
#include "model/text/jinja/runtime.h"
#include "model/text/jinja/value.h"

// Python's operators, with Jinja's rules for what is undefined. Failures go to the Runtime.
namespace shoal::jinja {

bool Equal(Runtime& rt, const Value& a, const Value& b);
bool Less(Runtime& rt, const Value& a, const Value& b);
bool Contains(Runtime& rt, const Value& container, const Value& item);
// `op` is one of == != < <= > >= in, or "not in".
bool Compare(Runtime& rt, absl::string_view op, const Value& a, const Value& b);
// The positions of `keys` in sorted order. Equal keys keep their order, also in reverse.
std::vector<size_t> SortedOrder(Runtime& rt, const std::vector<Value>& keys, bool reverse);
// `op` is one of + - * / // % ** ~.
Value Arithmetic(Runtime& rt, absl::string_view op, const Value& a, const Value& b);

size_t Length(Runtime& rt, const Value& value);
// What a for loop would visit.
std::vector<Value> Iterate(Runtime& rt, const Value& value);
// A dict's (key, value) tuples.
std::vector<Value> Entries(Runtime& rt, const Value& dict);

std::optional<size_t> FindKey(Runtime& rt, const Value& dict, const Value& key);
std::optional<size_t> FindName(Runtime& rt, const Value& dict, absl::string_view name);
void SetItem(Runtime& rt, const Value& dict, const Value& key, const Value& item);
// Sets the entries that `arguments` would give to Python's dict().
void Update(Runtime& rt, const Value& dict, const Arguments& arguments);

// `object.name`, `object[key]` and `object[start:stop:step]`.
Value GetAttribute(Runtime& rt, const Value& object, absl::string_view name);
Value GetItem(Runtime& rt, const Value& object, const Value& key);
Value Slice(Runtime& rt, const Value& object, const Value& start, const Value& stop,
            const Value& step);

}  // namespace shoal::jinja

#endif  // SHOAL_MODEL_TEXT_JINJA_OPERATORS_H_
