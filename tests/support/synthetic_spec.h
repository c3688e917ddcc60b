#ifndef SHOAL_TESTS_SUPPORT_SYNTHETIC_SPEC_H_
#define SHOAL_TESTS_SUPPORT_SYNTHETIC_SPEC_H_

#include "common/status_macros.h"
#include "model/formats/checkpoint.h"
#include "model/load_spec.h"
#include "tests/support/family_models.h"
#include "tests/support/temp_dir.h"

namespace shoal {

// Writes the model into `dir`, and loads its spec.
inline absl::StatusOr<ModelSpec> MakeSpec(const TempDir& dir, const SyntheticModel& model) {
  const std::string path = dir.Path("model.gguf");
  SHOAL_ASSIGN_OR_RETURN(const GgufContents contents, BuildFamilyModel(model));
  SHOAL_RETURN_IF_ERROR(WriteGguf(contents, path));
  SHOAL_ASSIGN_OR_RETURN(const Checkpoint checkpoint, OpenCheckpoint(path));
  return LoadSpec(checkpoint, {});
}

}  // namespace shoal

#endif  // SHOAL_TESTS_SUPPORT_SYNTHETIC_SPEC_H_
