#include "model/locate.h"

#include <filesystem>

#include "absl/strings/strip.h"
#include "common/status_macros.h"
#include "model/hub/hub.h"
#include "model/ollama.h"

namespace shoal {
namespace {

absl::StatusOr<std::string> FindPath(const std::string& name, const ProgressCallback& progress) {
  absl::string_view rest = name;
  if (absl::ConsumePrefix(&rest, "hf:")) {
    SHOAL_ASSIGN_OR_RETURN(const HubOptions options, HubOptions::FromEnvironment());
    return FetchFromHub(std::string(rest), options, progress);
  }
  if (absl::ConsumePrefix(&rest, "ollama:"))
    return FindOllamaModel(std::string(rest), OllamaStores());
  std::error_code error;
  if (std::filesystem::exists(name, error)) return name;
  if (error) return absl::ErrnoToStatus(error.value(), "cannot be read");
  return absl::NotFoundError(
      "no such file or folder; a model is a GGUF file, a Hugging Face folder, "
      "hf:owner/repo[:quant] or ollama:name[:tag]");
}

}  // namespace

absl::StatusOr<std::string> LocateModel(const std::string& name, const ProgressCallback& progress) {
  if (name.empty()) return absl::InvalidArgumentError("the model's name is empty");
  const absl::StatusOr<std::string> path = FindPath(name, progress);
  SHOAL_RETURN_IF_ERROR(WithContext(path.status(), name));
  // Links stay as they are: the parts of a split model are found by the name of the link.
  std::error_code error;
  std::filesystem::path absolute = std::filesystem::absolute(*path, error);
  if (error) return absl::ErrnoToStatus(error.value(), name);
  if (absolute.filename() == ".") absolute = absolute.parent_path();
  return absolute.string();
}

}  // namespace shoal
