#ifndef SHOAL_MODEL_TEXT_PRE_TOKENIZERS_H_
#define SHOAL_MODEL_TEXT_PRE_TOKENIZERS_H_

#include <array>

#include "absl/status/statusor.h"
#include "absl/strings/string_view.h"

namespace shoal {

inline constexpr absl::string_view kGpt2Pattern =
    R"('s|'t|'re|'ve|'m|'ll|'d| ?\p{L}+| ?\p{N}+| ?[^\s\p{L}\p{N}]+|\s+(?!\S)|\s+)";

// What a family's tokenizer.json says, and what its GGUF files reduce to a name.
struct PreTokenizer {
  absl::string_view names;                    // between spaces
  std::array<absl::string_view, 6> patterns;  // those not needed are empty
  bool nfc = false;
  bool prefer_whole_words = false;
  bool wants_bos = false;  // unless the file says otherwise
};

// By the value of tokenizer.ggml.pre. The error for an unknown name lists the known ones.
absl::StatusOr<PreTokenizer> FindPreTokenizer(absl::string_view name);

}  // namespace shoal

#endif  // SHOAL_MODEL_TEXT_PRE_TOKENIZERS_H_
