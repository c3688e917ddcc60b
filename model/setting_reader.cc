#include "model/setting_reader.h"

#include "absl/strings/match.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"

namespace shoal {
namespace {

// Such as " = 3"; nothing for a list.
std::string DescribeValue(const Metadata::Value* value) {
  if (const auto* flag = std::get_if<bool>(value)) return *flag ? " = true" : " = false";
  if (const auto* integer = std::get_if<int64_t>(value)) return absl::StrCat(" = ", *integer);
  if (const auto* number = std::get_if<double>(value)) return absl::StrCat(" = ", *number);
  if (const auto* text = std::get_if<std::string>(value)) return " = " + Quoted(*text);
  return "";
}

}  // namespace

template <typename T>
T SettingReader::Take(absl::StatusOr<T> result, T otherwise) {
  status_.Update(result.status());
  return std::move(result).value_or(std::move(otherwise));
}

int SettingReader::InRange(const std::string& full_key, int64_t value, CountRange range) {
  if (value >= range.least && value <= range.most) return static_cast<int>(value);
  status_.Update(absl::InvalidArgumentError(absl::StrCat(Quoted(full_key), " has the absurd value ",
                                                         value, "; it should be from ", range.least,
                                                         " to ", range.most)));
  return 1;
}

int SettingReader::Count(const std::string& key, CountRange range, std::optional<int> fallback) {
  const std::string& full_key = Use(key);
  return InRange(full_key, Take<int64_t>(metadata_.GetInt(full_key, fallback), 1), range);
}

std::vector<int> SettingReader::PerLayer(const std::string& key, int layers, CountRange range) {
  const std::string& full_key = Use(key);
  const auto list = metadata_.GetInts(full_key);
  std::vector<int> counts(layers, list.ok() ? 1 : Count(key, range));
  if (!list.ok()) return counts;
  if (list->size() != layers) {
    status_.Update(absl::InvalidArgumentError(
        absl::StrCat(Quoted(full_key), " has ", list->size(), " values for ", layers, " layers")));
    return counts;
  }
  for (int i = 0; i < layers; ++i) counts[i] = InRange(full_key, (*list)[i], range);
  return counts;
}

double SettingReader::Positive(const std::string& key, std::optional<double> fallback) {
  const double value = Take(metadata_.GetFloat(Use(key), fallback), 1.0);
  // Wide, yet such that what is derived from the value stays a finite float.
  if (value >= 1e-15 && value <= 1e15) return value;
  Refuse(key);
  return 1;
}

double SettingReader::PositiveOrZero(const std::string& key) {
  return Take(metadata_.GetFloat(Use(key), 0), 0.0) == 0 ? 0 : Positive(key);
}

bool SettingReader::Flag(const std::string& key, bool fallback) {
  return Take(metadata_.GetBool(Use(key), fallback), fallback);
}

std::string SettingReader::Text(const std::string& key, const std::string& fallback) {
  return Take(metadata_.GetString(Use(key), fallback), fallback);
}

void SettingReader::Refuse(const std::string& key) {
  const std::string& full_key = Use(key);
  status_.Update(absl::InvalidArgumentError(absl::StrCat("the setting ", Quoted(full_key),
                                                         DescribeValue(metadata_.Find(full_key)),
                                                         " is not supported")));
}

void SettingReader::RefuseUnread(const std::string& prefix) {
  const std::string full_prefix = prefix_ + prefix;
  for (const auto& entry : metadata_.entries()) {
    const std::string& key = entry.first;
    if (absl::StartsWith(key, full_prefix) && !read_.contains(key) &&
        metadata_.GetFloat(key).value_or(1) != 0) {
      return Refuse(key.substr(prefix_.size()));
    }
  }
}

absl::StatusOr<Family> FindFamily(const char* Family::*field, const std::string& name) {
  std::set<std::string> supported;
  for (const Family& family : kFamilies) {
    if (*(family.*field) == '\0') continue;
    if (family.*field == name) return family;
    supported.insert(family.*field);
  }
  return absl::InvalidArgumentError(absl::StrCat("unknown architecture ", Quoted(name),
                                                 "; Shoal runs ", absl::StrJoin(supported, ", ")));
}

}  // namespace shoal
