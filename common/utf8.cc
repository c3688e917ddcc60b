#include "common/utf8.h"

#include <cstdint>

namespace shoal {
namespace {

constexpr char kReplacement[] = "\xEF\xBF\xBD";

// Zero if no character begins with this byte.
size_t LengthOf(uint8_t lead) {
  return lead < 0x80   ? 1
         : lead < 0xC2 ? 0
         : lead < 0xE0 ? 2
         : lead < 0xF0 ? 3
         : lead < 0xF5 ? 4
                       : 0;
}

// The second byte's range rules out overlong forms, surrogates and values past U+10FFFF.
bool Continues(const std::string& partial, uint8_t byte) {
  const uint8_t lead = partial.size() == 1 ? partial[0] : 0;
  const uint8_t lowest = lead == 0xE0 ? 0xA0 : lead == 0xF0 ? 0x90 : 0x80;
  const uint8_t highest = lead == 0xED ? 0x9F : lead == 0xF4 ? 0x8F : 0xBF;
  return byte >= lowest && byte <= highest;
}

}  // namespace

void Utf8Decoder::Append(absl::string_view bytes, std::string& text) {
  for (const char byte : bytes) {
    if (!partial_.empty() && !Continues(partial_, byte)) Finish(text);
    partial_ += byte;
    const size_t length = LengthOf(partial_[0]);
    if (length == 0) {
      Finish(text);
    } else if (partial_.size() == length) {
      text += partial_;
      partial_.clear();
    }
  }
}

void Utf8Decoder::Finish(std::string& text) {
  if (!partial_.empty()) text += kReplacement;
  partial_.clear();
}

std::string ToValidUtf8(absl::string_view bytes) {
  std::string text;
  Utf8Decoder decoder;
  decoder.Append(bytes, text);
  decoder.Finish(text);
  return text;
}

}  // namespace shoal
