#ifndef SHOAL_MODEL_TEXT_TRACED_TEXT_H_
#define SHOAL_MODEL_TEXT_TRACED_TEXT_H_

#include <cstddef>
#include <string>

#include "absl/strings/string_view.h"

namespace shoal {

// Who wrote a byte. Only trusted bytes may spell a control token.
enum class Origin : char { kTrusted, kCaller };

// A string that knows the origin of each of its bytes.
class TracedText {
 public:
  TracedText() = default;
  explicit TracedText(absl::string_view bytes, Origin origin = Origin::kTrusted) {
    Append(bytes, origin);
  }

  absl::string_view bytes() const { return bytes_; }
  size_t size() const { return bytes_.size(); }
  bool empty() const { return bytes_.empty(); }

  // kCaller if any byte in the range is the caller's.
  Origin OriginOf(size_t begin, size_t count) const {
    const absl::string_view range = absl::string_view(origins_).substr(begin, count);
    return range.find(static_cast<char>(Origin::kCaller)) == absl::string_view::npos
               ? Origin::kTrusted
               : Origin::kCaller;
  }

  void Append(absl::string_view bytes, Origin origin = Origin::kTrusted) {
    bytes_.append(bytes.data(), bytes.size());
    origins_.append(bytes.size(), static_cast<char>(origin));
  }
  void Append(const TracedText& other, size_t begin = 0, size_t count = std::string::npos) {
    bytes_.append(other.bytes_, begin, count);
    origins_.append(other.origins_, begin, count);
  }

  TracedText Substr(size_t begin, size_t count = std::string::npos) const {
    TracedText part;
    part.Append(*this, begin, count);
    return part;
  }

 private:
  std::string bytes_;
  std::string origins_;  // an Origin for each byte
};

}  // namespace shoal

#endif  // SHOAL_MODEL_TEXT_TRACED_TEXT_H_
