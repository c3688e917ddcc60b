#ifndef SHOAL_MODEL_FAMILIES_GGUF_SETTINGS_H_
#define SHOAL_MODEL_FAMILIES_GGUF_SETTINGS_H_

#include "model/families/setting_reader.h"
#include "model/families/settings.h"
#include "model/formats/checkpoint.h"

// The groups of GGUF keys that families share.
namespace shoal::gguf_settings {

inline constexpr char kRopeBase[] = "rope.freq_base";
inline constexpr char kRopeScaling[] = "rope.scaling.type";
inline constexpr char kRopeFactor[] = "rope.scaling.factor";
inline constexpr char kWindow[] = "attention.sliding_window";
inline constexpr char kNormalizeExperts[] = "expert_weights_norm";

// With RoPE. Biases and head norms are left to the tensor table.
void ReadAttention(SettingReader& in, Settings& s);
void ReadLatentAttention(SettingReader& in, Settings& s);
// Unless the file says otherwise, the last layer of each `period` has no window. With zero, all
// have.
void ReadWindows(SettingReader& in, int period, Settings& s);
// If the model has any. `normalize` is for a file that does not say.
void ReadExperts(const Checkpoint& checkpoint, SettingReader& in, bool normalize, Settings& s);
// Clamps every FFN, if the file says so.
void ReadFfnLimit(SettingReader& in, Settings& s);

// Converters have dropped settings. These help a family to tell which model a file holds.
bool HasExperts(SettingReader& in);
bool HasChoiceBias(const Checkpoint& checkpoint);
bool UsesTokenizer(const Checkpoint& checkpoint, const char* name);
// For a model that may well lack the 10,000 of its config class. ik_llama.cpp's converter
// does not find the base in a config that version 5 of transformers saved.
void DemandRopeBase(SettingReader& in, const char* likeliest);

}  // namespace shoal::gguf_settings

#endif  // SHOAL_MODEL_FAMILIES_GGUF_SETTINGS_H_
