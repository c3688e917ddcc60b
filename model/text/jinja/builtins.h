#ifndef SHOAL_MODEL_TEXT_JINJA_BUILTINS_H_
#define SHOAL_MODEL_TEXT_JINJA_BUILTINS_H_

#include <span>

#include "absl/strings/string_view.h"
#include "model/text/jinja/runtime.h"
#include "model/text/jinja/value.h"

namespace shoal::jinja {

// One use of a filter, a test or a method.
struct Call {
  Runtime& rt;
  const Value& self;
  const Arguments& args;
};

using Builtin = Value (*)(const Call&);

struct NamedBuiltin {
  absl::string_view name;
  Builtin function;
};

// Each gives nullptr for a name that it does not know.
Builtin FindFilter(absl::string_view name);
Builtin FindTest(absl::string_view name);
Builtin FindMethod(Kind receiver, absl::string_view name);

// Calls `function`, charging for one pass over the strings that it is given.
inline Value Apply(Builtin function, const Call& call) {
  size_t bytes = call.self.text().size();
  for (const Value& value : call.args.positional) bytes += value.text().size();
  for (const auto& named : call.args.named) bytes += named.second.text().size();
  return call.rt.SpendCopy(bytes) ? function(call) : Value();
}

inline Builtin FindIn(std::span<const NamedBuiltin> table, absl::string_view name) {
  for (const NamedBuiltin& entry : table) {
    if (entry.name == name) return entry.function;
  }
  return nullptr;
}

}  // namespace shoal::jinja

#endif  // SHOAL_MODEL_TEXT_JINJA_BUILTINS_H_
