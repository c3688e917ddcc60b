#ifndef SHOAL_MODEL_TEXT_LITERAL_MATCHER_H_
#define SHOAL_MODEL_TEXT_LITERAL_MATCHER_H_

#include <bitset>
#include <cstddef>
#include <cstdint>
#include <utility>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "absl/strings/string_view.h"
#include "model/text/text_spec.h"
#include "model/text/traced_text.h"

namespace shoal {

// Finds added and control tokens in text.
class LiteralMatcher {
 public:
  struct Match {
    size_t begin;
    size_t end;
    int32_t token;
  };

  void Add(absl::string_view spelling, int32_t token, bool is_control);

  // The leftmost match at or after `from`, and the longest there. A control token matches only
  // trusted bytes. If there is none, the match is empty, at the end, and has kNoToken.
  Match Find(const TracedText& text, size_t from) const;

 private:
  struct TrieNode {
    int32_t token = kNoToken;
    bool is_control = false;
  };

  std::vector<TrieNode> nodes_{1};
  absl::flat_hash_map<std::pair<int32_t, char>, int32_t> children_;
  std::bitset<256> first_bytes_;
};

}  // namespace shoal

#endif  // SHOAL_MODEL_TEXT_LITERAL_MATCHER_H_
