#ifndef SHOAL_MODEL_HUB_DOWNLOAD_H_
#define SHOAL_MODEL_HUB_DOWNLOAD_H_

#include <cstdint>
#include <functional>
#include <string>

#include "absl/status/status.h"
#include "model/hub/cache.h"
#include "model/hub/listing.h"
#include "model/hub/options.h"

namespace shoal {

// Told how many bytes of a file are here; false cancels.
using ByteProgress = std::function<bool(uint64_t done)>;

// Puts a blob in the cache unless it is there. It resumes what an earlier try left, waits for
// another process that is fetching the same blob, and keeps only the right size and hash.
absl::Status DownloadBlob(const std::string& url, const HubFile& file, const RepoCache& cache,
                          const HubOptions& options, const ByteProgress& progress);

// Repeats `attempt` while it is UNAVAILABLE, up to three times in a row without `done` growing.
absl::Status Retry(const HubOptions& options, const uint64_t& done, const ByteProgress& progress,
                   const std::function<absl::Status()>& attempt);

}  // namespace shoal

#endif  // SHOAL_MODEL_HUB_DOWNLOAD_H_
