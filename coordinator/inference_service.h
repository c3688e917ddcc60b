#ifndef SHOAL_COORDINATOR_INFERENCE_SERVICE_H_
#define SHOAL_COORDINATOR_INFERENCE_SERVICE_H_

#include <memory>

#include "coordinator/coordinator.h"
#include "coordinator/metrics.h"

namespace grpc {
class Service;
}

namespace shoal {

// The public gRPC API.
std::unique_ptr<grpc::Service> MakeInferenceService(const ServedModel& model,
                                                    Coordinator& coordinator, Metrics& metrics,
                                                    const Logger& log);

}  // namespace shoal

#endif  // SHOAL_COORDINATOR_INFERENCE_SERVICE_H_
