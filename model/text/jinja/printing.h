#ifndef SHOAL_MODEL_TEXT_JINJA_PRINTING_H_
#define SHOAL_MODEL_TEXT_JINJA_PRINTING_H_

#include <optional>

#include "model/text/jinja/runtime.h"
#include "model/text/jinja/value.h"

// Turns values into text exactly as Python does. Escapes keep the origin of what they stand for.
namespace shoal::jinja {

// Python's str().
void Print(Runtime& rt, const Value& value, TracedText& out);
Value ToString(Runtime& rt, const Value& value);

// The options of Python's json.dumps().
struct JsonStyle {
  bool ensure_ascii = false;
  bool sort_keys = false;
  std::optional<TracedText> indent;
  TracedText item_separator{", "};
  TracedText key_separator{": "};
};
Value ToJson(Runtime& rt, const Value& value, const JsonStyle& style);

// `format % values` and `format.format(...)`, with alignment, width and precision.
Value FormatPercent(Runtime& rt, const TracedText& format, const Value& values);
Value FormatBraces(Runtime& rt, const TracedText& format, const Arguments& arguments);

}  // namespace shoal::jinja

#endif  // SHOAL_MODEL_TEXT_JINJA_PRINTING_H_
