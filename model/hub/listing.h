#ifndef SHOAL_MODEL_HUB_LISTING_H_
#define SHOAL_MODEL_HUB_LISTING_H_

#include <cstdint>
#include <functional>
#include <map>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "model/formats/file_system.h"

namespace shoal {

struct HubFile {
  uint64_t size = 0;
  std::string hash;  // In hex: SHA-256 for a file in Git LFS, else Git's SHA-1 of the blob.
};

// A repository's files at one commit, by path.
struct Listing {
  std::string commit;
  std::map<std::string, HubFile> files;
};

inline constexpr size_t kSha1Digits = 40;
inline constexpr size_t kSha256Digits = 64;

bool IsHex(absl::string_view text, size_t digits);

// Whether `path` stays inside any folder that it is joined to.
bool IsInnerPath(absl::string_view path);

// What a model needs one of its files for.
enum class FileRole : uint8_t { kSettings, kText, kNamedTemplate, kVision, kWeights };

// Makes sure that a file of the listing can be read in its snapshot folder.
using FileProvider = std::function<absl::Status(const std::string& path, FileRole role)>;

// Picks the model that `quant` names and provides its files, and no others. With no `quant` it is
// the safetensors, else the only GGUF model, else Q4_K_M. Returns the path to open.
absl::StatusOr<std::string> ProvideModel(const Listing& listing, const std::string& quant,
                                         const std::string& snapshot, const FileProvider& provide,
                                         const FileSystem& files = LocalFileSystem());

// Of the listing, those that may be the VisionFile of the model in its file `gguf`, or with none,
// of its safetensors.
std::vector<std::string> VisionFilesIn(const Listing& listing, const std::string& gguf);

// Where names alone pick no GGUF model, the first files of those that the user would be offered.
std::vector<std::string> GgufCandidates(const Listing& listing, const std::string& quant);

}  // namespace shoal

#endif  // SHOAL_MODEL_HUB_LISTING_H_
