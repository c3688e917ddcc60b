#ifndef SHOAL_MODEL_LOCATE_H_
#define SHOAL_MODEL_LOCATE_H_

#include <cstdint>
#include <functional>
#include <string>

#include "absl/status/statusor.h"

namespace shoal {

// Told how far a download is, at least once a second. `total` is zero while waiting for the hub's
// listing. Returning false cancels, and keeps what has arrived for the next time.
using ProgressCallback =
    std::function<bool(const std::string& file, uint64_t done, uint64_t total)>;

// Turns a path, `hf:owner/repo[:quant]` or `ollama:name[:tag]` into the absolute path of a file or
// folder for OpenCheckpoint. It uses the network only for an `hf:` model that is not cached whole.
// UNAVAILABLE if the hub cannot be reached, CANCELLED if `progress`, which may be empty, says so.
absl::StatusOr<std::string> LocateModel(const std::string& name, const ProgressCallback& progress);

}  // namespace shoal

#endif  // SHOAL_MODEL_LOCATE_H_
