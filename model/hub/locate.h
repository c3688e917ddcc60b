#ifndef SHOAL_MODEL_HUB_LOCATE_H_
#define SHOAL_MODEL_HUB_LOCATE_H_

#include <cstdint>
#include <memory>
#include <string>

#include "absl/status/statusor.h"
#include "model/formats/checkpoint.h"
#include "model/formats/file_system.h"
#include "model/hub/progress.h"
#include "model/tower_choice.h"
#include "model/weight_source.h"

namespace shoal {

// Turns a path, `hf:owner/repo[:quant]` or `ollama:name[:tag]` into the absolute path of a file or
// folder for OpenCheckpoint. It uses the network only for an `hf:` model that is not cached whole.
// UNAVAILABLE if the hub cannot be reached, CANCELLED if `progress`, which may be empty, says so.
// The last two are those of HubOptions.
absl::StatusOr<std::string> LocateModel(const std::string& name, const ProgressCallback& progress,
                                        const NoticeCallback& notice = nullptr,
                                        bool check_settings = true, bool with_vision = true);

// For a model that LocateModel has found.
TowerCandidates FindVisionFiles(const std::string& name, const std::string& path);

struct ModelHeaders {
  Checkpoint checkpoint;  // Its files need not exist.
  // For SpecOptions: LoadSpec reads a few values. Null for a model that is not on a hub.
  std::unique_ptr<WeightSource> weights;
  TowerCandidates vision_files;
  std::shared_ptr<const FileSystem> files =
      std::make_shared<LocalFileSystem>();  // Where those are.
};

// kText also downloads a folder's tokenizer and templates, which TextCodec reads from the disk.
enum class HeaderUse : uint8_t { kSpec, kText };

// What OpenCheckpoint gives for LocateModel's path, but no weights are downloaded, and no part of a
// file is left in the cache. The callbacks are in use for as long as the result is.
absl::StatusOr<ModelHeaders> OpenModelHeaders(const std::string& name, HeaderUse use,
                                              const ProgressCallback& progress,
                                              const NoticeCallback& notice = nullptr);

}  // namespace shoal

#endif  // SHOAL_MODEL_HUB_LOCATE_H_
