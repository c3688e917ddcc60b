#ifndef SHOAL_CLI_HOSTING_H_
#define SHOAL_CLI_HOSTING_H_

#include <memory>
#include <optional>
#include <string>

#include "absl/synchronization/notification.h"
#include "cli/command.h"
#include "cli/local_workers.h"
#include "cli/log_flags.h"
#include "cli/plan_flags.h"
#include "cli/security_flags.h"
#include "client/client.h"
#include "coordinator/server.h"

// What `run`, `serve` and `coordinator` share.
namespace shoal {

struct HostingFlags {
  void Declare(Flags& flags, bool with_local_workers);

  // Fills in `access`, checks the ports, the state directory and the devices, then downloads the
  // model if need be and opens it.
  absl::StatusOr<ServedModel> OpenModel();

  bool has_local_workers = false;
  std::string model;
  Address grpc = DefaultServer();
  Address http = {"127.0.0.1", 7480};
  ServerSecurityFlags security;
  Access access;
  std::string state_dir;
  BatchSettings batch;
  PlanFlags plan;
  std::string chat_template_file;
  int min_workers = 1;
  std::string kernels;
  LogFlags log;
};

// A coordinator in this process, and workers on this host.
class LocalCluster {
 public:
  // Returns once it serves. CANCELLED if `stop` comes first.
  static absl::StatusOr<std::unique_ptr<LocalCluster>> Start(ServedModel model,
                                                             const HostingFlags& flags,
                                                             const absl::Notification& stop);
  ~LocalCluster();

  const Client& client() const { return *client_; }
  // Fails if a worker has exited and the others cannot serve. Nothing here would restart it.
  absl::Status CheckServing();

 private:
  Address address() const { return Reachable(server_->grpc_address()); }
  absl::Status AwaitReadiness(const Logger& log, const absl::Notification& stop);

  std::unique_ptr<Server> server_;
  std::optional<LocalWorkers> workers_;
  std::optional<Client> client_;
};

}  // namespace shoal

#endif  // SHOAL_CLI_HOSTING_H_
