#include "model/tower_choice.h"

#include <algorithm>
#include <map>

#include "absl/strings/ascii.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "common/status_macros.h"
#include "model/families/setting_reader.h"

namespace shoal {
namespace {

bool HasOwnTower(const Checkpoint& checkpoint) {
  return SettingReader(checkpoint.metadata, "").HasGroup("vision_config.");
}

// Converters and their users differ in case, and in what they put between a name's words.
std::string Folded(std::string name) {
  std::erase_if(name, [](char c) { return c == ' ' || c == '-' || c == '_'; });
  return absl::AsciiStrToLower(name);
}

// Sizes cannot tell the towers of two fine-tunings apart, so the name that each states must.
absl::StatusOr<ModelSpec> ChooseAmong(const Checkpoint& checkpoint, const SpecOptions& options,
                                      const TowerRequest& request,
                                      const TowerCandidates& candidates, const FileSystem& files) {
  std::map<std::string, ModelSpec> by_name;
  absl::Status first_failure;
  for (const std::string& path : candidates.paths) {
    const VisionFile file{path, request.picture_tokens};
    Checkpoint seeing = checkpoint;
    const absl::Status attached = AttachVisionFile(file, seeing, files);
    absl::StatusOr<ModelSpec> spec = attached.ok() ? LoadSpec(seeing, options) : attached;
    if (!spec.ok()) {
      // An older processor's file leaves the settings to the next.
      if (first_failure.ok() || absl::IsNotFound(first_failure))
        first_failure = attached.ok() ? WithContext(spec.status(), path) : attached;
      continue;
    }
    spec->vision_file = file;
    const std::string name =
        seeing.metadata.GetString(absl::StrCat(kVisionPrefix, "general.name")).value_or("");
    if (Folded(name) == Folded(spec->name) || checkpoint.format != Checkpoint::Format::kGguf)
      return spec;
    if (!candidates.come_with_model) {
      first_failure = absl::InvalidArgumentError(absl::StrCat(
          path, " is the tower of ", name.empty() ? "an unnamed model" : Quoted(name), ", not of ",
          Quoted(spec->name), "; to use it all the same, name it with --mmproj"));
      continue;
    }
    by_name.try_emplace(name, *std::move(spec));
  }
  if (by_name.size() == 1) return std::move(by_name.begin()->second);
  if (by_name.empty()) return first_failure;
  return absl::InvalidArgumentError(
      absl::StrCat("the towers of several models fit it; name one with --mmproj: ",
                   absl::StrJoin(by_name, ", ", [](std::string* out, const auto& one) {
                     *out += one.second.vision_file.path;
                   })));
}

}  // namespace

absl::StatusOr<ModelSpec> LoadSpecWithTower(const Checkpoint& checkpoint,
                                            const SpecOptions& options, const TowerRequest& request,
                                            TowerCandidates candidates, const FileSystem& files) {
  SHOAL_ASSIGN_OR_RETURN(ModelSpec blind, LoadSpec(checkpoint, options));
  const bool gguf = checkpoint.format == Checkpoint::Format::kGguf;
  const bool asked = !request.mmproj.empty() || request.picture_tokens > 0;
  if (!request.wanted) {
    if (asked)
      return absl::InvalidArgumentError("--no-vision cannot go with --mmproj or --image-tokens");
    blind.unused_tower = "--no-vision leaves it out";
    return blind;
  }
  if (!request.mmproj.empty() && !gguf)
    return absl::InvalidArgumentError("--mmproj goes only with a GGUF model");
  if (!request.mmproj.empty()) candidates = {{request.mmproj}, /*come_with_model=*/true};
  if (!gguf && !HasOwnTower(checkpoint)) candidates.paths.clear();
  if (candidates.paths.empty()) {
    if (HasOwnTower(checkpoint))
      blind.unused_tower = absl::StrCat("the folder has no ", kPreprocessorFile);
    if (asked) return absl::InvalidArgumentError("--image-tokens needs a model that can see");
    return blind;
  }
  const LocalFileSystem local;
  absl::StatusOr<ModelSpec> seeing =
      ChooseAmong(checkpoint, options, request, candidates, request.mmproj.empty() ? files : local);
  if (seeing.ok() || asked) return seeing;
  blind.unused_tower = std::string(seeing.status().message());
  return blind;
}

}  // namespace shoal
