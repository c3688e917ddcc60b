#include "model/hub/listing.h"

#include <algorithm>
#include <filesystem>
#include <set>
#include <vector>

#include "absl/strings/ascii.h"
#include "absl/strings/match.h"
#include "absl/strings/str_join.h"
#include "absl/strings/str_replace.h"
#include "absl/strings/str_split.h"
#include "absl/strings/strip.h"
#include "common/status_macros.h"
#include "model/formats/gguf.h"
#include "model/formats/gguf_kind.h"
#include "model/formats/safetensors.h"
#include "model/formats/vision_file.h"

namespace shoal {
namespace {

constexpr char kDefaultQuant[] = "Q4_K_M";
constexpr const char* kTextFiles[] = {"tokenizer.json",         "tokenizer_config.json",
                                      "generation_config.json", "special_tokens_map.json",
                                      "chat_template.jinja",    "chat_template.json",
                                      "tiktoken.model"};
constexpr char kNamedTemplates[] = "additional_chat_templates/";

// Each GGUF model's path without ".gguf" or a part's number, and its first file.
using GgufModels = std::map<std::string, std::string>;

GgufModels FindGgufModels(const Listing& listing) {
  GgufModels models;
  for (const auto& [path, file] : listing.files) {
    if (!IsNamedLikeGgufModel(path)) continue;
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

GgufModels MatchGguf(const GgufModels& models, const std::string& quant) {
  if (quant.empty() && models.size() == 1) return models;
  const std::string wanted = quant.empty() ? kDefaultQuant : quant;
  GgufModels matches;
  for (const auto& [name, first_file] : models) {
    if (name == wanted || first_file == wanted) return {{name, first_file}};
    if (EndsWithWords(name, wanted) || EndsWithWords(first_file, wanted))
      matches.emplace(name, first_file);
  }
  return matches;
}

absl::StatusOr<std::string> ChooseGguf(const GgufModels& models, const std::string& quant) {
  const GgufModels matches = MatchGguf(models, quant);
  if (matches.size() == 1) return matches.begin()->second;
  return absl::InvalidArgumentError(
      absl::StrCat(matches.empty() ? "no GGUF file ends in " : "several GGUF files end in ",
                   Quoted(quant.empty() ? kDefaultQuant : quant),
                   "; put the end of one of these names after the colon: ",
                   Names(matches.empty() ? models : matches)));
}

bool HasFolder(const Listing& listing) {
  const auto& files = listing.files;
  return files.contains(kConfigFile) &&
         (files.contains(kWeightsFile) || files.contains(kWeightsIndexFile));
}

absl::Status ProvideWeights(const Listing& listing, const std::vector<std::string>& paths,
                            const FileProvider& provide) {
  for (const std::string& path : paths) {
    if (!listing.files.contains(path)) {
      return absl::NotFoundError(absl::StrCat("the repository lacks the part ", Quoted(path)));
    }
  }
  for (const std::string& path : paths) SHOAL_RETURN_IF_ERROR(provide(path, FileRole::kWeights));
  return absl::OkStatus();
}

absl::Status ProvideFolder(const Listing& listing, const std::string& snapshot,
                           const FileProvider& provide, const FileSystem& files) {
  SHOAL_RETURN_IF_ERROR(provide(kConfigFile, FileRole::kSettings));
  if (!listing.files.contains("tokenizer.json") && !listing.files.contains("tiktoken.model")) {
    return absl::InvalidArgumentError(
        "the repository has no tokenizer.json; use a GGUF file of this model, as "
        "hf:owner/repo:quant");
  }
  for (const char* name : kTextFiles) {
    if (listing.files.contains(name)) SHOAL_RETURN_IF_ERROR(provide(name, FileRole::kText));
  }
  for (const char* name : {kPoolingFile, kProjectionFile}) {
    if (listing.files.contains(name)) SHOAL_RETURN_IF_ERROR(provide(name, FileRole::kSettings));
  }
  for (const auto& [path, file] : listing.files) {
    if (path.starts_with(kNamedTemplates) && path.ends_with(".jinja")) {
      SHOAL_RETURN_IF_ERROR(provide(path, FileRole::kNamedTemplate));
    }
  }
  for (const std::string& path : VisionFilesIn(listing, /*gguf=*/""))
    SHOAL_RETURN_IF_ERROR(provide(path, FileRole::kVision));
  if (listing.files.contains(kWeightsFile)) return provide(kWeightsFile, FileRole::kWeights);
  SHOAL_RETURN_IF_ERROR(provide(kWeightsIndexFile, FileRole::kSettings));
  SHOAL_ASSIGN_OR_RETURN(const ShardIndex index, ReadShardIndex(snapshot, files));
  std::vector<std::string> shards;
  for (const auto& shard : index) shards.push_back(shard.first);
  return ProvideWeights(listing, shards, provide);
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
                                         const std::string& snapshot, const FileProvider& provide,
                                         const FileSystem& files) {
  const bool has_folder = HasFolder(listing);
  if (quant.empty() && has_folder) {
    SHOAL_RETURN_IF_ERROR(ProvideFolder(listing, snapshot, provide, files));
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
  SHOAL_RETURN_IF_ERROR(ProvideWeights(listing, parts, provide));
  for (const std::string& path : VisionFilesIn(listing, first))
    SHOAL_RETURN_IF_ERROR(provide(path, FileRole::kVision));
  return absl::StrCat(snapshot, "/", first);
}

std::vector<std::string> VisionFilesIn(const Listing& listing, const std::string& gguf) {
  std::vector<std::string> paths;
  if (gguf.empty()) {
    for (const char* name : {kProcessorFile, kPreprocessorFile}) {
      if (listing.files.contains(name)) paths.emplace_back(name);
    }
    return paths;
  }
  const std::filesystem::path own = std::filesystem::path(gguf).parent_path();
  for (const std::filesystem::path& folder : {own, own.parent_path()}) {
    if (!paths.empty()) break;
    for (const auto& [path, file] : listing.files) {
      if (std::filesystem::path(path).parent_path() == folder) paths.push_back(path);
    }
    paths = MmprojFilesAmong(std::move(paths));
  }
  // Only their headers tell whose they are, so each tower comes, in its best precision.
  std::set<std::string> towers;
  std::erase_if(paths, [&](const std::string& path) {
    return !towers
                .insert(absl::StrReplaceAll(absl::AsciiStrToLower(path), {{"bf16", ""},
                                                                          {"fp16", ""},
                                                                          {"f16", ""},
                                                                          {"fp32", ""},
                                                                          {"f32", ""},
                                                                          {"q8_0", ""}}))
                .second;
  });
  return paths;
}

std::vector<std::string> GgufCandidates(const Listing& listing, const std::string& quant) {
  const GgufModels models = FindGgufModels(listing);
  const GgufModels matches = MatchGguf(models, quant);
  std::vector<std::string> paths;
  if ((quant.empty() && HasFolder(listing)) || matches.size() == 1) return paths;
  for (const auto& [name, first_file] : matches.empty() ? models : matches) {
    paths.push_back(first_file);
  }
  return paths;
}

}  // namespace shoal
