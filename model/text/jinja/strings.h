#ifndef SHOAL_MODEL_TEXT_JINJA_STRINGS_H_
#define SHOAL_MODEL_TEXT_JINJA_STRINGS_H_

#include <cstddef>
#include <cstdint>
#include <vector>

#include "absl/strings/string_view.h"
#include "model/text/jinja/runtime.h"
#include "model/text/jinja/value.h"

// Python's string operations. Each byte of a result keeps the origin of the byte it came from.
namespace shoal::jinja {

enum class Side { kLeft, kRight, kBoth };
enum class Case { kLower, kUpper, kCapitalized, kTitle, kTitleAtSpaces };

bool IsPythonSpace(int32_t code);
absl::string_view StripSpace(absl::string_view text, Side side);

// The byte offset that lies `count` characters after `at`, or the end.
size_t SkipChars(absl::string_view text, size_t at, int64_t count);
// Byte offsets, or npos.
size_t Find(Runtime& rt, absl::string_view text, absl::string_view needle, size_t from = 0);
size_t FindLast(Runtime& rt, absl::string_view text, absl::string_view needle);

// `chars` and `separator` may be none or undefined, for white space. A negative limit is no limit.
Value Strip(Runtime& rt, const TracedText& text, const Value& chars, Side side);
std::vector<Value> Split(Runtime& rt, const TracedText& text, const Value& separator, int64_t limit,
                         Side from);
std::vector<Value> SplitLines(Runtime& rt, const TracedText& text, bool keep_ends);
Value Replace(Runtime& rt, const TracedText& text, const TracedText& from, const TracedText& to,
              int64_t limit);
Value Join(Runtime& rt, const std::vector<Value>& items, const TracedText& separator);
Value ChangeCase(Runtime& rt, const TracedText& text, Case target);
// Pads to `width` characters; `side` is where the padding goes.
Value Pad(Runtime& rt, const TracedText& text, int64_t width, const TracedText& fill, Side side);
Value EscapeHtml(Runtime& rt, const Value& value);

}  // namespace shoal::jinja

#endif  // SHOAL_MODEL_TEXT_JINJA_STRINGS_H_
