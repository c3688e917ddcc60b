#ifndef SHOAL_MODEL_TEXT_BPE_H_
#define SHOAL_MODEL_TEXT_BPE_H_

#include <array>
#include <cstdint>
#include <string>
#include <utility>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "absl/status/status.h"
#include "absl/strings/string_view.h"
#include "model/text/text_spec.h"

namespace shoal {

// Byte-pair encoding of single words, in O(n log n). It never produces a control token, except the
// unknown token.
class Bpe {
 public:
  explicit Bpe(const TokenizerSpec& spec);

  // Appends the ids of `word`, which must be under 2 GiB. Fails if a byte has no token.
  absl::Status Encode(absl::string_view word, std::vector<int32_t>& ids) const;

 private:
  struct Merge {
    int32_t rank;
    int32_t token;
  };

  // A token in the making, in a doubly linked list. Its bytes end where the next one's begin.
  struct Symbol {
    int32_t token;
    int32_t begin;
    int32_t previous;
    int32_t next;
  };

  int32_t Find(absl::string_view bytes) const;
  std::vector<Symbol> InitialSymbols(absl::string_view word) const;
  void MergeAll(std::vector<Symbol>& symbols) const;
  absl::Status SpellInBytes(absl::string_view bytes, std::vector<int32_t>& ids) const;

  absl::flat_hash_map<std::string, int32_t> tokens_;
  absl::flat_hash_map<std::pair<int32_t, int32_t>, Merge> merges_;
  std::array<int32_t, 256> byte_tokens_;
  bool from_characters_;
  bool prefer_whole_words_;
  int32_t unknown_;
};

}  // namespace shoal

#endif  // SHOAL_MODEL_TEXT_BPE_H_
