#ifndef SHOAL_CLI_PROCESS_LOCAL_CLUSTER_H_
#define SHOAL_CLI_PROCESS_LOCAL_CLUSTER_H_

#include <deque>
#include <memory>
#include <optional>

#include "absl/synchronization/notification.h"
#include "cli/process/hosting.h"
#include "cli/process/local_workers.h"
#include "client/client.h"
#include "coordinator/membership/membership_service.h"

namespace shoal {

// A coordinator in this process, and workers on this host.
class LocalCluster {
 public:
  // Returns once it serves. CANCELLED if `stop` comes first.
  static absl::StatusOr<std::unique_ptr<LocalCluster>> Start(ServedModel model, HostingFlags& flags,
                                                             const absl::Notification& stop);
  ~LocalCluster();

  Server& server() { return *server_; }
  const Client& client() const { return *client_; }
  // Fails if a worker has exited and the others cannot serve. Nothing here would restart it.
  absl::Status CheckServing();

 private:
  Address address() const { return Reachable(server_->grpc_address()); }
  absl::Status AwaitReadiness(const Logger& log, const absl::Notification& stop);

  std::unique_ptr<Server> server_;
  std::deque<ChildSession> sessions_;
  std::optional<LocalWorkers> workers_;
  std::optional<Client> client_;
};

}  // namespace shoal

#endif  // SHOAL_CLI_PROCESS_LOCAL_CLUSTER_H_
