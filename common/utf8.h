#ifndef SHOAL_COMMON_UTF8_H_
#define SHOAL_COMMON_UTF8_H_

#include <string>

#include "absl/strings/string_view.h"

namespace shoal {

// Turns bytes that arrive in pieces into valid UTF-8. A character split over pieces comes out
// whole, and each invalid run becomes U+FFFD as the Unicode standard recommends.
class Utf8Decoder {
 public:
  void Append(absl::string_view bytes, std::string& text);
  // Gives up on a character that was left unfinished.
  void Finish(std::string& text);

 private:
  std::string partial_;
};

std::string ToValidUtf8(absl::string_view bytes);
inline bool IsValidUtf8(absl::string_view bytes) { return ToValidUtf8(bytes) == bytes; }

}  // namespace shoal

#endif  // SHOAL_COMMON_UTF8_H_
