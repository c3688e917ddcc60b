#include "model/metadata.h"

#include <utility>

#include "absl/strings/escaping.h"
#include "absl/strings/str_cat.h"

namespace shoal {
namespace {

absl::Status Unreadable(const Metadata::Value* value, absl::string_view key, const char* kind) {
  if (value == nullptr) return absl::NotFoundError(absl::StrCat(Quoted(key), " is missing"));
  return absl::InvalidArgumentError(absl::StrCat(Quoted(key), " should be ", kind));
}

template <typename T>
absl::StatusOr<T> Scalar(const Metadata::Value* value, absl::string_view key,
                         std::optional<T> fallback, const char* kind) {
  if (value == nullptr && fallback) return *std::move(fallback);
  if (const T* scalar = std::get_if<T>(value)) return *scalar;
  return Unreadable(value, key, kind);
}

template <typename T>
absl::StatusOr<std::span<const T>> Array(const Metadata::Value* value, absl::string_view key,
                                         const char* kind) {
  if (const auto* array = std::get_if<std::vector<T>>(value)) return std::span<const T>(*array);
  return Unreadable(value, key, kind);
}

}  // namespace

bool Metadata::Add(std::string key, Value value) {
  return entries_.emplace(std::move(key), std::move(value)).second;
}

const Metadata::Value* Metadata::Find(absl::string_view key) const {
  const auto entry = entries_.find(key);
  return entry == entries_.end() ? nullptr : &entry->second;
}

absl::StatusOr<bool> Metadata::GetBool(absl::string_view key, std::optional<bool> fallback) const {
  return Scalar(Find(key), key, fallback, "true or false");
}

absl::StatusOr<int64_t> Metadata::GetInt(absl::string_view key,
                                         std::optional<int64_t> fallback) const {
  return Scalar(Find(key), key, fallback, "an integer");
}

absl::StatusOr<double> Metadata::GetFloat(absl::string_view key,
                                          std::optional<double> fallback) const {
  const Value* value = Find(key);
  if (const auto* integer = std::get_if<int64_t>(value)) return static_cast<double>(*integer);
  return Scalar(value, key, fallback, "a number");
}

absl::StatusOr<std::string> Metadata::GetString(absl::string_view key,
                                                std::optional<std::string> fallback) const {
  return Scalar(Find(key), key, std::move(fallback), "a string");
}

absl::StatusOr<std::span<const int64_t>> Metadata::GetInts(absl::string_view key) const {
  return Array<int64_t>(Find(key), key, "a list of integers");
}

absl::StatusOr<std::span<const double>> Metadata::GetFloats(absl::string_view key) const {
  return Array<double>(Find(key), key, "a list of numbers");
}

absl::StatusOr<std::span<const std::string>> Metadata::GetStrings(absl::string_view key) const {
  return Array<std::string>(Find(key), key, "a list of strings");
}

std::string Quoted(absl::string_view text) {
  constexpr size_t kLongest = 120;
  return absl::StrCat("'", absl::CHexEscape(text.substr(0, kLongest)),
                      text.size() > kLongest ? "...'" : "'");
}

}  // namespace shoal
