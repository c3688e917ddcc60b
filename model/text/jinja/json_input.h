#ifndef SHOAL_MODEL_TEXT_JINJA_JSON_INPUT_H_
#define SHOAL_MODEL_TEXT_JINJA_JSON_INPUT_H_

#include "absl/status/statusor.h"
#include "absl/strings/string_view.h"
#include "model/text/jinja/runtime.h"
#include "model/text/jinja/value.h"

namespace shoal::jinja {

// Reads JSON as Python's json.loads() does, marking every string and key as the caller's.
absl::StatusOr<Value> ParseJson(Runtime& rt, absl::string_view json);

}  // namespace shoal::jinja

#endif  // SHOAL_MODEL_TEXT_JINJA_JSON_INPUT_H_
