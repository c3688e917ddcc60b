#include "model/text/literal_matcher.h"

namespace shoal {

void LiteralMatcher::Add(absl::string_view spelling, int32_t token, bool is_control) {
  if (spelling.empty()) return;
  first_bytes_.set(static_cast<uint8_t>(spelling[0]));
  int32_t node = 0;
  for (const char byte : spelling) {
    const auto [child, is_new] = children_.try_emplace({node, byte}, nodes_.size());
    if (is_new) nodes_.emplace_back();
    node = child->second;
  }
  nodes_[node] = {token, is_control};
}

LiteralMatcher::Match LiteralMatcher::Find(const TracedText& text, size_t from) const {
  const absl::string_view bytes = text.bytes();
  for (size_t begin = from; begin < bytes.size(); ++begin) {
    if (!first_bytes_[static_cast<uint8_t>(bytes[begin])]) continue;
    Match longest{begin, begin, kNoToken};
    int32_t node = 0;
    for (size_t end = begin; end < bytes.size();) {
      const auto child = children_.find({node, bytes[end++]});
      if (child == children_.end()) break;
      node = child->second;
      if (nodes_[node].token != kNoToken &&
          (!nodes_[node].is_control || text.OriginOf(begin, end - begin) == Origin::kTrusted)) {
        longest = {begin, end, nodes_[node].token};
      }
    }
    if (longest.token != kNoToken) return longest;
  }
  return {bytes.size(), bytes.size(), kNoToken};
}

}  // namespace shoal
