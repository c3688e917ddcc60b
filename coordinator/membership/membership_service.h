#ifndef SHOAL_COORDINATOR_MEMBERSHIP_MEMBERSHIP_SERVICE_H_
#define SHOAL_COORDINATOR_MEMBERSHIP_MEMBERSHIP_SERVICE_H_

#include <memory>
#include <thread>

#include "coordinator/coordinator.h"
#include "rpc/socket_stream.h"

namespace grpc {
class Service;
}

namespace shoal {

// The gRPC service that workers join through.
std::unique_ptr<grpc::Service> MakeMembershipService(Coordinator& coordinator);

// The first membership of a worker that is this process's child. The two share their cores, where
// gRPC would take about 0.3 ms of every step.
class ChildSession {
 public:
  ChildSession(Coordinator& coordinator, UniqueFd socket);
  ~ChildSession() { stream_.Close(); }

 private:
  SocketStream stream_;
  std::jthread thread_;
};

}  // namespace shoal

#endif  // SHOAL_COORDINATOR_MEMBERSHIP_MEMBERSHIP_SERVICE_H_
