#include "model/formats/identity.h"

#include <xxhash.h>

#include <filesystem>
#include <type_traits>

#include "absl/strings/escaping.h"
#include "absl/strings/str_replace.h"
#include "absl/strings/strip.h"
#include "common/utf8.h"
#include "model/formats/gguf.h"

namespace shoal {
namespace {

bool IsPrintable(absl::string_view text) {
  while (!text.empty()) {
    const Utf8Char c = CharAt(text, 0);
    if (c.code < 0x20 || (c.code >= 0x7f && c.code < 0xa0)) return false;
    text.remove_prefix(c.size);
  }
  return true;
}

std::string NameFromPath(const Checkpoint& checkpoint) {
  std::filesystem::path path = std::filesystem::path(checkpoint.path).lexically_normal();
  if (!path.has_filename()) path = path.parent_path();
  if (checkpoint.format == Checkpoint::Format::kGguf) {
    const std::string name = path.filename();
    const std::optional<GgufPartName> part = GgufPartName::Parse(name);
    return part ? part->stem : std::string(absl::StripSuffix(name, ".gguf"));
  }
  // The hub's cache has models--owner--repo/snapshots/commit.
  const std::string cached = path.parent_path().parent_path().filename();
  if (absl::string_view repo = cached; absl::ConsumePrefix(&repo, "models--")) {
    return absl::StrReplaceAll(repo, {{"--", "/"}});
  }
  return path.filename();
}

class Hasher {
 public:
  explicit Hasher(uint64_t seed) : hash_(seed) {}

  template <typename T>
  void Add(const T& value) {
    static_assert(std::is_scalar_v<T>);
    hash_ = XXH3_64bits_withSeed(&value, sizeof(value), hash_);
  }
  void Add(const std::string& text) {
    hash_ = XXH3_64bits_withSeed(text.data(), text.size(), hash_);
  }
  template <typename T>
  void Add(const std::vector<T>& values) {
    Add(uint64_t{values.size()});
    for (const T& value : values) Add(value);
  }

  uint64_t hash() const { return hash_; }

 private:
  uint64_t hash_;
};

}  // namespace

std::string ModelName(const Checkpoint& checkpoint) {
  std::string name = checkpoint.metadata.GetString("general.name").value_or("");
  if (name.empty()) name = NameFromPath(checkpoint);
  return IsPrintable(name) ? name : absl::CHexEscape(name);
}

uint64_t HeaderDigest(const Checkpoint& checkpoint, uint64_t seed) {
  Hasher hasher(seed);
  for (const auto& [key, value] : checkpoint.metadata.entries()) {
    hasher.Add(key);
    std::visit([&](const auto& held) { hasher.Add(held); }, value);
  }
  for (const auto& [name, tensor] : checkpoint.tensors) {
    hasher.Add(name);
    hasher.Add(tensor.file);
    hasher.Add(tensor.offset);
    hasher.Add(tensor.type);
    hasher.Add(tensor.shape);
    if (tensor.raw != RawType::kNone) hasher.Add(tensor.raw);
  }
  return hasher.hash();
}

}  // namespace shoal
