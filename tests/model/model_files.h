#ifndef SHOAL_TESTS_MODEL_MODEL_FILES_H_
#define SHOAL_TESTS_MODEL_MODEL_FILES_H_

#include <filesystem>
#include <string>

#include "common/file.h"
#include "model/load_spec.h"
#include "tests/support/temp_dir.h"

namespace shoal {

inline absl::StatusOr<ModelSpec> OpenSpec(const std::string& path,
                                          const SpecOptions& options = {}) {
  const absl::StatusOr<Checkpoint> checkpoint = OpenCheckpoint(path);
  return checkpoint.ok() ? LoadSpec(*checkpoint, options) : checkpoint.status();
}

inline std::string GoldenFolder(const std::string& name) {
  return "tests/golden/transformers/" + name;
}

inline void CopyGoldenFolder(const std::string& name, const TempDir& to) {
  std::filesystem::copy(GoldenFolder(name), to.path());
}

inline std::string Contents(const std::string& path) { return ReadFile(path).value(); }

template <typename T>
std::string BytesOf(T value) {
  return {reinterpret_cast<const char*>(&value), sizeof(value)};
}

}  // namespace shoal

#endif  // SHOAL_TESTS_MODEL_MODEL_FILES_H_
