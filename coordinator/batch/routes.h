#ifndef SHOAL_COORDINATOR_BATCH_ROUTES_H_
#define SHOAL_COORDINATOR_BATCH_ROUTES_H_

#include "coordinator/batch/service.h"
#include "coordinator/http/router.h"

namespace shoal::batch {

// Adds /v1/files and /v1/batches.
void AddRoutes(Service& service, HttpRouter& router);

}  // namespace shoal::batch

#endif  // SHOAL_COORDINATOR_BATCH_ROUTES_H_
