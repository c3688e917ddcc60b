#ifndef SHOAL_MODEL_HUB_HUB_H_
#define SHOAL_MODEL_HUB_HUB_H_

#include <string>

#include "absl/status/statusor.h"
#include "model/hub/options.h"
#include "model/locate.h"

namespace shoal {

// The cached path of `owner/repo[:quant]`, after downloading whatever the cache lacks.
absl::StatusOr<std::string> FetchFromHub(const std::string& name, const HubOptions& options,
                                         const ProgressCallback& progress);

}  // namespace shoal

#endif  // SHOAL_MODEL_HUB_HUB_H_
