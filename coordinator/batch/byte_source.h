#ifndef SHOAL_COORDINATOR_BATCH_BYTE_SOURCE_H_
#define SHOAL_COORDINATOR_BATCH_BYTE_SOURCE_H_

#include <functional>
#include <string>

#include "absl/status/statusor.h"

namespace shoal::batch {

// Gives the next piece of a stream, and an empty one at its end. After an error it may be asked
// again, and has skipped nothing.
using ByteSource = std::function<absl::StatusOr<std::string>()>;

}  // namespace shoal::batch

#endif  // SHOAL_COORDINATOR_BATCH_BYTE_SOURCE_H_
