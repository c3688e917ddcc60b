#include "model/text/utf8.h"

#include <utf8proc.h>

namespace shoal {

Utf8Char CharAt(absl::string_view text, size_t at) {
  const auto* bytes = reinterpret_cast<const uint8_t*>(text.data()) + at;
  if (*bytes < 0x80) return {*bytes, 1};
  int32_t code = 0;
  const auto size = utf8proc_iterate(bytes, text.size() - at, &code);
  return size > 0 ? Utf8Char{code, static_cast<int>(size)} : Utf8Char{-1, 1};
}

Utf8Char CharBefore(absl::string_view text, size_t end) {
  for (size_t size = 1; size <= 4 && size <= end; ++size) {
    const Utf8Char c = CharAt(text.substr(0, end), end - size);
    if (c.valid()) return c.size == size ? c : Utf8Char{-1, 1};
  }
  return {-1, 1};
}

size_t CountChars(absl::string_view text) {
  size_t count = 0;
  for (size_t at = 0; at < text.size(); at += CharAt(text, at).size) ++count;
  return count;
}

std::string EncodeUtf8(int32_t code) {
  uint8_t bytes[4];
  const size_t size = utf8proc_encode_char(code, bytes);
  return {reinterpret_cast<const char*>(bytes), size};
}

bool IsWhiteSpace(int32_t code) {
  return (code >= 0x09 && code <= 0x0d) || code == 0x20 || code == 0x85 || code == 0xa0 ||
         code == 0x1680 || (code >= 0x2000 && code <= 0x200a) || code == 0x2028 || code == 0x2029 ||
         code == 0x202f || code == 0x205f || code == 0x3000;
}

}  // namespace shoal
