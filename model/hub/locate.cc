#include "model/hub/locate.h"

#include <filesystem>

#include "absl/strings/match.h"
#include "absl/strings/strip.h"
#include "absl/synchronization/mutex.h"
#include "common/status_macros.h"
#include "model/formats/gguf.h"
#include "model/formats/safetensors.h"
#include "model/formats/vision_file.h"
#include "model/hub/hub.h"
#include "model/hub/ollama.h"

namespace shoal {
namespace {

constexpr absl::string_view kHubPrefix = "hf:";

absl::StatusOr<std::string> FindPath(const std::string& name, const ProgressCallback& progress,
                                     const NoticeCallback& notice, bool check_settings,
                                     bool with_vision) {
  absl::string_view rest = name;
  if (absl::ConsumePrefix(&rest, kHubPrefix)) {
    SHOAL_ASSIGN_OR_RETURN(HubOptions options, HubOptions::FromEnvironment());
    options.check_settings = check_settings;
    options.with_vision = with_vision;
    return FetchFromHub(std::string(rest), options, progress, notice);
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

class HubWeights final : public WeightSource {
 public:
  HubWeights(std::shared_ptr<const FileSystem> files, std::vector<std::string> paths)
      : files_(std::move(files)), paths_(std::move(paths)) {}

  absl::Status Read(const TensorRef& tensor, uint64_t offset, std::span<std::byte> out) override {
    const absl::MutexLock lock(&mutex_);
    SHOAL_ASSIGN_OR_RETURN(const ModelFile file, files_->Open(paths_.at(tensor.file)));
    return WithContext(file.read(tensor.offset + offset, out), file.path);
  }

 private:
  absl::Mutex mutex_;
  const std::shared_ptr<const FileSystem> files_ ABSL_PT_GUARDED_BY(mutex_);
  const std::vector<std::string> paths_;
};

absl::StatusOr<ModelHeaders> OpenHubHeaders(const std::string& name, HeaderUse use,
                                            const ProgressCallback& progress,
                                            const NoticeCallback& notice) {
  SHOAL_ASSIGN_OR_RETURN(const HubOptions options, HubOptions::FromEnvironment());
  SHOAL_ASSIGN_OR_RETURN(HubModel model,
                         OpenOnHub(name, use == HeaderUse::kText, options, progress, notice));
  SHOAL_ASSIGN_OR_RETURN(Checkpoint checkpoint,
                         model.is_folder ? OpenHuggingFaceFolder(model.path, *model.files)
                                         : OpenGguf(model.path, *model.files));
  const std::shared_ptr<const FileSystem> files = std::move(model.files);
  auto weights = std::make_unique<HubWeights>(files, checkpoint.files);
  return ModelHeaders{std::move(checkpoint),
                      std::move(weights),
                      {std::move(model.vision_files), /*come_with_model=*/true},
                      files};
}

}  // namespace

absl::StatusOr<std::string> LocateModel(const std::string& name, const ProgressCallback& progress,
                                        const NoticeCallback& notice, bool check_settings,
                                        bool with_vision) {
  if (name.empty()) return absl::InvalidArgumentError("the model's name is empty");
  const absl::StatusOr<std::string> path =
      FindPath(name, progress, notice, check_settings, with_vision);
  SHOAL_RETURN_IF_ERROR(WithContext(path.status(), name));
  // Links stay as they are: the parts of a split model are found by the name of the link.
  std::error_code error;
  std::filesystem::path absolute = std::filesystem::absolute(*path, error);
  if (error) return absl::ErrnoToStatus(error.value(), name);
  if (absolute.filename() == ".") absolute = absolute.parent_path();
  return absolute.string();
}

TowerCandidates FindVisionFiles(const std::string& name, const std::string& path) {
  absl::string_view rest = name;
  if (!absl::ConsumePrefix(&rest, "ollama:"))
    return {VisionFilesBeside(path), absl::StartsWith(name, kHubPrefix)};
  const std::string projector =
      FindOllamaLayers(std::string(rest), OllamaStores()).value_or(OllamaLayers()).projector;
  return projector.empty() ? TowerCandidates()
                           : TowerCandidates{{projector}, /*come_with_model=*/true};
}

absl::StatusOr<ModelHeaders> OpenModelHeaders(const std::string& name, HeaderUse use,
                                              const ProgressCallback& progress,
                                              const NoticeCallback& notice) {
  if (absl::string_view rest = name; absl::ConsumePrefix(&rest, kHubPrefix)) {
    absl::StatusOr<ModelHeaders> headers = OpenHubHeaders(std::string(rest), use, progress, notice);
    SHOAL_RETURN_IF_ERROR(WithContext(headers.status(), name));
    return headers;
  }
  SHOAL_ASSIGN_OR_RETURN(const std::string path, LocateModel(name, progress, notice));
  SHOAL_ASSIGN_OR_RETURN(Checkpoint checkpoint, OpenCheckpoint(path));
  return ModelHeaders{std::move(checkpoint), nullptr, FindVisionFiles(name, path)};
}

}  // namespace shoal
