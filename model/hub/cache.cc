#include "model/hub/cache.h"

#include <unistd.h>

#include <algorithm>
#include <cstdio>
#include <filesystem>
#include <fstream>

#include "absl/strings/ascii.h"
#include "absl/strings/str_replace.h"
#include "common/file.h"
#include "common/status_macros.h"
#include "model/hub/listing_json.h"

namespace shoal {
namespace {

namespace fs = std::filesystem;

// Other processes see the old file or the new one, never half of it.
template <typename Create>
absl::Status Replace(const std::string& path, Create create) {
  SHOAL_RETURN_IF_ERROR(CreateParentFolders(path));
  const std::string temporary = absl::StrCat(path, ".", gettid(), ".tmp");
  std::remove(temporary.c_str());
  if (create(temporary) && std::rename(temporary.c_str(), path.c_str()) == 0)
    return absl::OkStatus();
  absl::Status error = ErrnoError(path);
  std::remove(temporary.c_str());
  return error;
}

absl::Status ReplaceText(const std::string& path, const std::string& text) {
  return Replace(path, [&](const std::string& temporary) {
    return (std::ofstream(temporary) << text << std::flush).good();
  });
}

}  // namespace

bool HasSize(const std::string& path, uint64_t size) {
  std::error_code error;
  return fs::file_size(path, error) == size && !error;
}

absl::Status CreateParentFolders(const std::string& path) {
  const fs::path parent = fs::path(path).parent_path();
  std::error_code error;
  fs::create_directories(parent, error);
  return error ? absl::ErrnoToStatus(error.value(), parent.string()) : absl::OkStatus();
}

RepoCache::RepoCache(const std::string& cache, const std::string& repo) {
  const std::string name = "models--" + absl::StrReplaceAll(repo, {{"/", "--"}});
  root_ = fs::path(cache) / name;
  locks_ = fs::path(cache) / ".locks" / name;
}

std::vector<std::string> RepoCache::Commits() const {
  std::vector<std::string> commits;
  std::error_code error;
  for (fs::directory_iterator entry(root_ + "/snapshots", error), end; entry != end;
       entry.increment(error)) {
    commits.push_back(entry->path().filename());
  }
  std::sort(commits.begin(), commits.end());
  std::string main = ReadFile(root_ + "/refs/main", 256).value_or("");
  absl::StripAsciiWhitespace(&main);
  std::stable_partition(commits.begin(), commits.end(),
                        [&](const std::string& commit) { return commit == main; });
  return commits;
}

std::optional<Listing> RepoCache::RecordedListing(const std::string& commit) const {
  for (const char* folder : {"/shoal/", "/trees/"}) {
    Listing listing{.commit = commit};
    if (ReadRecordedFiles(absl::StrCat(root_, folder, commit, ".json"), listing)) return listing;
  }
  return std::nullopt;
}

Listing RepoCache::SnapshotListing(const std::string& commit) const {
  Listing listing{.commit = commit};
  const std::string snapshot = SnapshotPath(commit);
  std::error_code error;
  for (fs::recursive_directory_iterator entry(snapshot, error), end; entry != end;
       entry.increment(error)) {
    std::error_code not_a_file;
    const uint64_t size = entry->file_size(not_a_file);
    if (!not_a_file) listing.files[entry->path().lexically_relative(snapshot)].size = size;
  }
  return listing;
}

bool RepoCache::Holds(const Listing& listing, const std::string& path) const {
  return HasSize(absl::StrCat(SnapshotPath(listing.commit), "/", path),
                 listing.files.at(path).size);
}

absl::Status RepoCache::Link(const Listing& listing, const std::string& path) const {
  const fs::path link = fs::path(SnapshotPath(listing.commit)) / path;
  const fs::path target =
      fs::path(BlobPath(listing.files.at(path))).lexically_relative(link.parent_path());
  return Replace(link, [&](const std::string& temporary) {
    return symlink(target.c_str(), temporary.c_str()) == 0;
  });
}

absl::Status RepoCache::Record(const Listing& listing) const {
  // Not in trees/, where huggingface_hub expects more than Shoal keeps.
  SHOAL_RETURN_IF_ERROR(ReplaceText(absl::StrCat(root_, "/shoal/", listing.commit, ".json"),
                                    FormatRecordedFiles(listing)));
  return ReplaceText(root_ + "/refs/main", listing.commit);
}

}  // namespace shoal
