#ifndef SHOAL_MODEL_FAMILIES_FAMILY_H_
#define SHOAL_MODEL_FAMILIES_FAMILY_H_

#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "model/families/setting_reader.h"
#include "model/families/settings.h"
#include "model/formats/checkpoint.h"

// A family is one file, which reads its settings from either format and finds its layers. Nothing
// else depends on the architecture.
namespace shoal {

// Each `read` begins with the sizes that every model has, and completes the settings. What it
// leaves unread is refused.
struct GgufArchitecture {
  const char* name;
  // It may use no path and no text of the vocabulary: a worker that streams the model has neither.
  void (*read)(const Checkpoint& checkpoint, SettingReader& in, Settings& s);
};

struct ModelType {
  const char* name;          // As config.json has it.
  const char* architecture;  // As GGUF names it.
  // What its config class in transformers has for a key that config.json lacks, where that is not
  // what null means or what most classes have.
  const char* defaults;
  // Null for a model that can see, whose text_config names any other type.
  void (*read)(SettingReader& in, Settings& s);
};

struct Family {
  std::vector<GgufArchitecture> architectures;
  std::vector<ModelType> model_types;
};

// Those of all families together.
Family AllFamilies();

// An error lists the names that there are.
absl::StatusOr<GgufArchitecture> FindArchitecture(const std::string& name);
absl::StatusOr<ModelType> FindModelType(const std::string& name);

}  // namespace shoal

#endif  // SHOAL_MODEL_FAMILIES_FAMILY_H_
