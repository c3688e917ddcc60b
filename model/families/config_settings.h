#ifndef SHOAL_MODEL_FAMILIES_CONFIG_SETTINGS_H_
#define SHOAL_MODEL_FAMILIES_CONFIG_SETTINGS_H_

#include <initializer_list>
#include <string>
#include <vector>

#include "absl/functional/function_ref.h"
#include "model/families/setting_reader.h"
#include "model/families/settings.h"

// The groups of config.json's keys that families share.
namespace shoal::config_settings {

// For a setting that has had several names. A default goes by the first.
std::string FirstPresent(const SettingReader& in, std::initializer_list<std::string> keys);
// Python takes null for false.
bool FlagOrNull(SettingReader& in, const std::string& key, bool default_value);

// With RoPE, which may cover only part of a head if the family allows.
void ReadAttention(SettingReader& in, Settings& s, bool partial_rope = false);
void ReadLatentAttention(SettingReader& in, Settings& s);
// Completes s.rope, whose dims are a head's. `kind` is the part of rope_parameters to read, with a
// dot, if the model has several ropes.
void ReadRope(SettingReader& in, bool partial, Settings& s, const std::string& kind = "");
// Of one layer, as an index into `types`.
int ReadLayerType(SettingReader& in, const char* list, int layer,
                  const std::vector<std::string>& types, int fallback);
// `windowed` is for a config without layer_types.
void ReadWindows(SettingReader& in, absl::FunctionRef<bool(int layer)> windowed, Settings& s);

// Routing is by softmax, and normalized. `count_key` is the usual name of their number.
void ReadExperts(SettingReader& in, const char* count_key, const char* size_key, Settings& s);
// With a scale and shared experts. Version 3 routes by sigmoid, with a bias for choosing.
void ReadGroupedExperts(SettingReader& in, bool v3, Settings& s);

}  // namespace shoal::config_settings

#endif  // SHOAL_MODEL_FAMILIES_CONFIG_SETTINGS_H_
