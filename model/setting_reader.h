#ifndef SHOAL_MODEL_SETTING_READER_H_
#define SHOAL_MODEL_SETTING_READER_H_

#include <optional>
#include <set>
#include <string>
#include <utility>
#include <vector>

#include "absl/status/statusor.h"
#include "model/families.h"
#include "model/metadata.h"

namespace shoal {

struct CountRange {
  int least;
  int most;

  constexpr CountRange OrZero() const { return {0, most}; }
};

// Far above any real model's, and low enough that products of two fit an int.
inline constexpr CountRange kSmallCount = {1, 4096};  // Layers, heads, experts, a head's size.
inline constexpr CountRange kSize = {1, 1 << 24};
inline constexpr CountRange kPositions = {1, 1 << 26};

// Reads settings and checks their ranges. The first error sticks, and a failed read gives a value
// in range, so a caller checks status() once at the end. A key without a fallback is required.
class SettingReader {
 public:
  // `prefix` goes before every key.
  SettingReader(const Metadata& metadata, std::string prefix)
      : metadata_(metadata), prefix_(std::move(prefix)) {}

  bool Has(const std::string& key) const { return metadata_.Has(prefix_ + key); }

  int Count(const std::string& key, CountRange range, std::optional<int> fallback = {});
  // From one count, or a list with one for each layer.
  std::vector<int> PerLayer(const std::string& key, int layers, CountRange range);
  double Positive(const std::string& key, std::optional<double> fallback = {});
  // Zero if the key is missing.
  double PositiveOrZero(const std::string& key);
  bool Flag(const std::string& key, bool fallback);
  std::string Text(const std::string& key, const std::string& fallback);
  void Ignore(const std::string& key) { Use(key); }

  // Fails, saying that the key's value is not supported.
  void Refuse(const std::string& key);
  // Refuses any key under `prefix` that was not read and is not zero.
  void RefuseUnread(const std::string& prefix);

  const absl::Status& status() const { return status_; }

 private:
  const std::string& Use(const std::string& key) { return *read_.insert(prefix_ + key).first; }
  int InRange(const std::string& full_key, int64_t value, CountRange range);
  template <typename T>
  T Take(absl::StatusOr<T> result, T otherwise);

  const Metadata& metadata_;
  std::string prefix_;
  std::set<std::string> read_;
  absl::Status status_;
};

// The first family whose `field` is `name`, or an error that lists the supported names.
absl::StatusOr<Family> FindFamily(const char* Family::*field, const std::string& name);

}  // namespace shoal

#endif  // SHOAL_MODEL_SETTING_READER_H_
