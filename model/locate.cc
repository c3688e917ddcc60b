#include "model/locate.h"

#include <filesystem>

#include "common/status_macros.h"

namespace shoal {

absl::StatusOr<std::string> LocateModel(const std::string& name, const ProgressCallback&) {
  std::error_code error;
  if (!std::filesystem::exists(name, error)) {
    return absl::NotFoundError(absl::StrCat(name, ": no such file or folder"));
  }
  return std::filesystem::absolute(name, error).string();
}

}  // namespace shoal
