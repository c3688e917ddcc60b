#ifndef SHOAL_TESTS_MODEL_VISION_MODELS_H_
#define SHOAL_TESTS_MODEL_VISION_MODELS_H_

#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "model/model_spec.h"
#include "model/vision/picture.h"
#include "tests/model/golden.h"

// The small models that tests/golden/make_vision_goldens.py saved.
namespace shoal {

inline constexpr const char* kVisionModels[] = {"qwen25vl",     "qwen3vl",  "qwen3vl-moe",
                                                "qwen35",       "qwen4exp", "gemma3",
                                                "gemma4-small", "gemma4",   "gemma4-unified"};

inline std::string VisionPath(const std::string& name) { return "tests/golden/vision/" + name; }

// From its folder, or from the GGUF files in that.
absl::StatusOr<ModelSpec> OpenVisionModel(const std::string& name, bool gguf = false);

absl::StatusOr<PlacedPicture> ReadPicture(const std::string& path, const PictureSizing& sizing);

// The prompt of three pictures, as transformers' processor made it, and transformers' logits.
struct VisionGolden {
  Golden golden;
  Pictures pictures;
};
// Fails unless each picture has as many tokens as it has there.
absl::StatusOr<VisionGolden> ReadVisionGolden(const std::string& name, const ModelSpec& spec);

}  // namespace shoal

#endif  // SHOAL_TESTS_MODEL_VISION_MODELS_H_
