#ifndef SHOAL_MODEL_TEXT_PRE_TOKENIZERS_H_
#define SHOAL_MODEL_TEXT_PRE_TOKENIZERS_H_

#include "absl/status/status.h"
#include "absl/strings/string_view.h"
#include "model/text/text_spec.h"

namespace shoal {

inline constexpr absl::string_view kGpt2Pattern =
    R"('s|'t|'re|'ve|'m|'ll|'d| ?\p{L}+| ?\p{N}+| ?[^\s\p{L}\p{N}]+|\s+(?!\S)|\s+)";

// Sets what a tokenizer.json would say, from the name that GGUF files reduce it to.
absl::Status UsePreTokenizer(absl::string_view name, TextSpec& spec);

}  // namespace shoal

#endif  // SHOAL_MODEL_TEXT_PRE_TOKENIZERS_H_
