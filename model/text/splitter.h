#ifndef SHOAL_MODEL_TEXT_SPLITTER_H_
#define SHOAL_MODEL_TEXT_SPLITTER_H_

#include <memory>
#include <string>
#include <vector>

#include "absl/functional/function_ref.h"
#include "absl/status/statusor.h"
#include "absl/strings/string_view.h"

namespace shoal {

// Cuts text into the words that BPE encodes one at a time. Thread-safe.
class Splitter {
 public:
  using WordSink = absl::FunctionRef<absl::Status(absl::string_view)>;

  // The patterns are regular expressions as tokenizer.json has them, in Oniguruma's dialect.
  static absl::StatusOr<Splitter> Compile(const std::vector<std::string>& patterns);

  // Gives `sink` words that are not empty and together make up `text`. Each pattern in turn cuts
  // the words so far at both ends of its matches. A run of malformed bytes is a word.
  absl::Status Split(absl::string_view text, WordSink sink) const;

 private:
  struct Pattern;
  class Pass;

  std::vector<std::shared_ptr<const Pattern>> patterns_;
};

}  // namespace shoal

#endif  // SHOAL_MODEL_TEXT_SPLITTER_H_
