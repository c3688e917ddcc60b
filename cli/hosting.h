#ifndef SHOAL_CLI_HOSTING_H_
#define SHOAL_CLI_HOSTING_H_

#include <memory>
#include <optional>
#include <string>

#include "absl/synchronization/notification.h"
#include "cli/command.h"
#include "cli/local_workers.h"
#include "coordinator/server.h"

// What `run`, `serve` and `coordinator` share.
namespace shoal {

struct HostingFlags {
  void Declare(Flags& flags, bool with_local_workers);

  // Checks the ports and the state directory, then downloads the model if need be and opens it.
  absl::StatusOr<ServedModel> OpenModel() const;

  std::string model;
  Address grpc = DefaultServer();
  Address http = {"127.0.0.1", 7480};
  std::string state_dir;
  ServingOptions serving;
  std::optional<int> stages;
  std::optional<int> expert_shards;
  std::optional<int> threads;
  std::string kernels;
  LogLevel log_level = LogLevel::kInfo;
};

// A coordinator in this process, and workers on this host.
class LocalCluster {
 public:
  // Returns once it serves. CANCELLED if `stop` comes first.
  static absl::StatusOr<std::unique_ptr<LocalCluster>> Start(ServedModel model,
                                                             const HostingFlags& flags,
                                                             const absl::Notification& stop);
  ~LocalCluster();

  Address address() const { return Reachable(server_->grpc_address()); }
  // Collects the workers that have exited. The coordinator has already gone on without them.
  void Reap() { workers_->CheckRunning().IgnoreError(); }

 private:
  absl::Status AwaitReadiness(const absl::Notification& stop);

  std::unique_ptr<Server> server_;
  std::optional<LocalWorkers> workers_;
};

}  // namespace shoal

#endif  // SHOAL_CLI_HOSTING_H_
