#ifndef SHOAL_MODEL_HUB_CACHE_H_
#define SHOAL_MODEL_HUB_CACHE_H_

#include <optional>
#include <string>
#include <vector>

#include "absl/status/status.h"
#include "model/hub/listing.h"

namespace shoal {

// One repository in the cache that huggingface_hub also uses: blobs named by hash, and for each
// commit a snapshot folder of links to them.
class RepoCache {
 public:
  RepoCache(const std::string& cache, const std::string& repo);

  std::string SnapshotPath(const std::string& commit) const {
    return root_ + "/snapshots/" + commit;
  }
  std::string BlobPath(const HubFile& file) const { return root_ + "/blobs/" + file.hash; }
  std::string LockPath(const HubFile& file) const { return locks_ + "/" + file.hash + ".lock"; }

  // The commit that `main` was last seen at, then any others that have a snapshot.
  std::vector<std::string> Commits() const;
  // All that the repository has at a commit, if Shoal or huggingface_hub recorded it.
  std::optional<Listing> RecordedListing(const std::string& commit) const;
  // Only what the snapshot has. Like RecordedListing, it gives no hashes.
  Listing SnapshotListing(const std::string& commit) const;

  // Whether the snapshot has the file, at its full size.
  bool Holds(const Listing& listing, const std::string& path) const;
  absl::Status Link(const Listing& listing, const std::string& path) const;
  // Records the listing, and that `main` is at its commit.
  absl::Status Record(const Listing& listing) const;

 private:
  std::string root_;
  std::string locks_;
};

bool HasSize(const std::string& path, uint64_t size);

absl::Status CreateParentFolders(const std::string& path);

}  // namespace shoal

#endif  // SHOAL_MODEL_HUB_CACHE_H_
