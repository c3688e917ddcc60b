#ifndef SHOAL_COORDINATOR_BATCH_CLUSTER_BACKEND_H_
#define SHOAL_COORDINATOR_BATCH_CLUSTER_BACKEND_H_

#include <memory>

#include "coordinator/api/request_path.h"
#include "coordinator/batch/backend.h"
#include "coordinator/batch/store.h"

namespace shoal::batch {

// Runs rows as background requests to the OpenAI endpoints.
std::unique_ptr<Backend> MakeClusterBackend(RequestPath& path, Coordinator& coordinator);

// Tells models apart by their headers, a sample of their weights, and the flags that make them
// another model. Where the files lie and which devices run them do not count.
absl::StatusOr<ModelIdentity> Identify(const ServedModel& model);

}  // namespace shoal::batch

#endif  // SHOAL_COORDINATOR_BATCH_CLUSTER_BACKEND_H_
