#include "model/hub/listing.h"

#include <algorithm>
#include <vector>

#include "absl/strings/ascii.h"
#include "absl/strings/match.h"
#include "absl/strings/str_join.h"
#include "absl/strings/str_split.h"
#include "absl/strings/strip.h"
#include "common/status_macros.h"
#include "model/gguf.h"
#include "model/safetensors.h"
#include "model/settings.h"

namespace shoal {
namespace {

constexpr char kDefaultQuant[] = "Q4_K_M";
constexpr const char* kTextFiles[] = {"tokenizer.json", "tokenizer_config.json",
                                      "generation_config.json", "special_tokens_map.json",
                                      "chat_template.jinja"};

// Each GGUF model's path without ".gguf" or a part's number, and its first file.
using GgufModels = std::map<std::string, std::string>;

GgufModels FindGgufModels(const Listing& listing) {
  GgufModels models;
  for (const auto& [path, file] : listing.files) {
    const std::string name = absl::AsciiStrToLower(path.substr(path.rfind('/') + 1));
    if (!absl::EndsWith(path, ".gguf") || absl::StrContains(name, "mmproj") ||
        absl::StartsWith(name, "imatrix") || absl::EndsWith(name, "imatrix.gguf")) {
      continue;
    }
    const std::optional<GgufPartName> part = GgufPartName::Parse(path);
    models.emplace(part ? part->stem : std::string(absl::StripSuffix(path, ".gguf")),
                   part ? part->Path(0) : path);
  }
  return models;
}

// Only whole words count: F16 is not BF16.
bool EndsWithWords(absl::string_view name, absl::string_view words) {
  return absl::EndsWithIgnoreCase(name, words) &&
         (name.size() == words.size() ||
          !absl::ascii_isalnum(name[name.size() - words.size() - 1]));
}

std::string Names(const GgufModels& models) {
  return absl::StrJoin(models, ", ",
                       [](std::string* out, const auto& model) { *out += Quoted(model.first); });
}

absl::StatusOr<std::string> ChooseGguf(const GgufModels& models, const std::string& quant) {
  if (quant.empty() && models.size() == 1) return models.begin()->second;
  const std::string wanted = quant.empty() ? kDefaultQuant : quant;
  GgufModels matches;
  for (const auto& [name, first_file] : models) {
    if (name == wanted || first_file == wanted) return first_file;
    if (EndsWithWords(name, wanted) || EndsWithWords(first_file, wanted))
      matches.emplace(name, first_file);
  }
  if (matches.size() == 1) return matches.begin()->second;
  return absl::InvalidArgumentError(
      absl::StrCat(matches.empty() ? "no GGUF file ends in " : "several GGUF files end in ",
                   Quoted(wanted), "; put the end of one of these names after the colon: ",
                   Names(matches.empty() ? models : matches)));
}

absl::Status ProvideAll(const Listing& listing, const std::vector<std::string>& paths,
                        const FileProvider& provide) {
  for (const std::string& path : paths) {
    if (!listing.files.contains(path)) {
      return absl::NotFoundError(absl::StrCat("the repository lacks the part ", Quoted(path)));
    }
  }
  for (const std::string& path : paths) SHOAL_RETURN_IF_ERROR(provide(path));
  return absl::OkStatus();
}

absl::Status ProvideFolder(const Listing& listing, const std::string& snapshot,
                           const FileProvider& provide) {
  // A model that cannot run is refused before its weights are fetched.
  SHOAL_RETURN_IF_ERROR(provide(kConfigFile));
  SHOAL_ASSIGN_OR_RETURN(const Metadata config, ReadHuggingFaceConfig(snapshot));
  SHOAL_RETURN_IF_ERROR(WithContext(ReadHuggingFaceSettings(config).status(), kConfigFile));
  if (!listing.files.contains("tokenizer.json")) {
    return absl::InvalidArgumentError(
        "the repository has no tokenizer.json; use a GGUF file of this model, as "
        "hf:owner/repo:quant");
  }
  for (const char* name : kTextFiles) {
    if (listing.files.contains(name)) SHOAL_RETURN_IF_ERROR(provide(name));
  }
  if (listing.files.contains(kWeightsFile)) return provide(kWeightsFile);
  SHOAL_RETURN_IF_ERROR(provide(kWeightsIndexFile));
  SHOAL_ASSIGN_OR_RETURN(const ShardIndex index, ReadShardIndex(snapshot));
  std::vector<std::string> shards;
  for (const auto& shard : index) shards.push_back(shard.first);
  return ProvideAll(listing, shards, provide);
}

}  // namespace

bool IsHex(absl::string_view text, size_t digits) {
  return text.size() == digits && text.find_first_not_of("0123456789abcdef") == text.npos;
}

bool IsInnerPath(absl::string_view path) {
  const std::vector<absl::string_view> steps = absl::StrSplit(path, '/');
  return std::none_of(path.begin(), path.end(), absl::ascii_iscntrl) &&
         std::none_of(steps.begin(), steps.end(), [](absl::string_view step) {
           return step.empty() || step == "." || step == "..";
         });
}

absl::StatusOr<std::string> ProvideModel(const Listing& listing, const std::string& quant,
                                         const std::string& snapshot, const FileProvider& provide) {
  const auto& files = listing.files;
  const bool has_folder = files.contains(kConfigFile) &&
                          (files.contains(kWeightsFile) || files.contains(kWeightsIndexFile));
  if (quant.empty() && has_folder) {
    SHOAL_RETURN_IF_ERROR(ProvideFolder(listing, snapshot, provide));
    return snapshot;
  }
  const GgufModels models = FindGgufModels(listing);
  if (models.empty()) {
    return absl::InvalidArgumentError(
        has_folder ? "the repository has no GGUF files; leave out the :quant to use its safetensors"
                   : "the repository has no GGUF model, and no config.json with safetensors");
  }
  SHOAL_ASSIGN_OR_RETURN(const std::string first, ChooseGguf(models, quant));
  std::vector<std::string> parts = {first};
  if (const std::optional<GgufPartName> name = GgufPartName::Parse(first)) {
    for (int part = 1; part < name->count; ++part) parts.push_back(name->Path(part));
  }
  SHOAL_RETURN_IF_ERROR(ProvideAll(listing, parts, provide));
  return absl::StrCat(snapshot, "/", first);
}

}  // namespace shoal
