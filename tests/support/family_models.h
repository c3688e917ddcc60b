#ifndef SHOAL_TESTS_SUPPORT_FAMILY_MODELS_H_
#define SHOAL_TESTS_SUPPORT_FAMILY_MODELS_H_

#include <algorithm>
#include <map>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "tests/support/synthetic_model.h"

// A small model of every family that Shoal runs. Link shoal_family_models.
namespace shoal {

// The files that llama.cpp's converter made, by their names in tests/golden/converted.
inline constexpr const char* kConvertedModels[] = {
    "qwen4exp",    "gemma3",     "gemma4",    "gemma4-moe", "deepseek-v32", "glm5",
    "deepseek-v4", "minimax-m2", "glm5-next", "kimi-k25",   "glm47-flash",  "mistral3"};

inline std::string ConvertedFile(const std::string& name, const char* ending = ".gguf") {
  return "tests/golden/converted/" + name + ending;
}

// Those, and kSyntheticArchitectures.
std::vector<std::string> FamilyModels();

// A converted model keeps its own sizes, and takes the types, seed, context and tokenizer.
absl::StatusOr<GgufContents> BuildFamilyModel(const SyntheticModel& options);

// A converted model at other sizes.
struct Resizing {
  std::vector<int> layers;  // For each, the converted layer that it copies.
  Metadata::Entries keys;   // Without the architecture.
  // By a tensor's name, less "blk.N." or only "blk.". Other vectors are as wide as the model.
  std::map<std::string, std::vector<int64_t>> shapes;
  std::vector<std::string> without;  // Keys and tensors that have one of these in their names.
};
absl::StatusOr<GgufContents> BuildResizedModel(const SyntheticModel& options,
                                               const Resizing& resizing);

// Names the tests of a suite whose parameter is a model's name.
constexpr auto kNameByModel = [](const auto& info) {
  std::string name = info.param;
  std::ranges::replace(name, '-', '_');
  return name;
};

}  // namespace shoal

#endif  // SHOAL_TESTS_SUPPORT_FAMILY_MODELS_H_
