#ifndef SHOAL_MODEL_HUB_LISTING_JSON_H_
#define SHOAL_MODEL_HUB_LISTING_JSON_H_

#include <string>

#include "absl/status/statusor.h"
#include "model/hub/listing.h"

namespace shoal {

// Replies of the hub's API. Hashes and paths become file names, so they are checked here.
absl::StatusOr<std::string> ParseCommit(const std::string& reply);
absl::Status ParseTreePage(const std::string& reply, Listing& listing);

// A listing's paths and sizes, as the cache keeps them.
bool ReadRecordedFiles(const std::string& path, Listing& listing);
std::string FormatRecordedFiles(const Listing& listing);

}  // namespace shoal

#endif  // SHOAL_MODEL_HUB_LISTING_JSON_H_
