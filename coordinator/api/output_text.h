#ifndef SHOAL_COORDINATOR_API_OUTPUT_TEXT_H_
#define SHOAL_COORDINATOR_API_OUTPUT_TEXT_H_

#include <string>
#include <utility>
#include <vector>

#include "absl/strings/string_view.h"
#include "common/utf8.h"

namespace shoal {

// Turns tokens' bytes into a reply's text. It holds back what could still become a character or a
// stop string, so the text is the same however the bytes were cut into tokens.
class OutputText {
 public:
  // No stop string is empty.
  explicit OutputText(std::vector<std::string> stops) : stops_(std::move(stops)) {}

  // Each returns the text that is now certain.
  std::string Append(absl::string_view bytes);
  std::string Finish();

  bool stopped() const { return stopped_; }

 private:
  std::string Release(bool finished);

  std::vector<std::string> stops_;
  Utf8Decoder decoder_;
  std::string held_;
  bool stopped_ = false;
};

}  // namespace shoal

#endif  // SHOAL_COORDINATOR_API_OUTPUT_TEXT_H_
