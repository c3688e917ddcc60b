#ifndef SHOAL_MODEL_TOWER_CHOICE_H_
#define SHOAL_MODEL_TOWER_CHOICE_H_

#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "model/load_spec.h"

namespace shoal {

struct TowerRequest {
  bool wanted = true;
  std::string mmproj;      // If empty, one is looked for.
  int picture_tokens = 0;  // As a VisionFile has it.
};

// What may be a model's VisionFile.
struct TowerCandidates {
  std::vector<std::string> paths;
  // A repository or a manifest pairs them with it. A user's folder may hold any model's.
  bool come_with_model = false;
};

// LoadSpec, with the model's vision tower if one of the `candidates` fits it. If
// none does, that is an error only if the request named something; otherwise the spec says why.
absl::StatusOr<ModelSpec> LoadSpecWithTower(const Checkpoint& checkpoint,
                                            const SpecOptions& options, const TowerRequest& request,
                                            TowerCandidates candidates,
                                            const FileSystem& files = LocalFileSystem());

}  // namespace shoal

#endif  // SHOAL_MODEL_TOWER_CHOICE_H_
