#ifndef SHOAL_COORDINATOR_REQUEST_CHECK_H_
#define SHOAL_COORDINATOR_REQUEST_CHECK_H_

#include <cstdint>
#include <vector>

#include "absl/status/statusor.h"
#include "coordinator/request.h"
#include "shoal/v1/inference.pb.h"

namespace shoal {

// Checks what a client asked for and fills in the defaults. The caller adds the observer.
absl::StatusOr<Request> CheckRequest(std::vector<int32_t> prompt,
                                     const v1::GenerationOptions& options, int vocab, int context);

}  // namespace shoal

#endif  // SHOAL_COORDINATOR_REQUEST_CHECK_H_
