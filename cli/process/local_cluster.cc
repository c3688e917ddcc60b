#include "cli/process/local_cluster.h"

#include "cli/report/report.h"
#include "common/status_macros.h"

namespace shoal {

absl::StatusOr<std::unique_ptr<LocalCluster>> LocalCluster::Start(ServedModel model,
                                                                  HostingFlags& flags,
                                                                  const absl::Notification& stop) {
  SHOAL_ASSIGN_OR_RETURN(const std::vector<LocalWorker> chosen, flags.plan.ChooseLocalWorkers());
  for (const LocalWorker& worker : chosen) model.options.local_workers.push_back(worker.name);
  auto cluster = std::make_unique<LocalCluster>();
  SHOAL_ASSIGN_OR_RETURN(cluster->server_, flags.StartServer(std::move(model)));
  std::vector<std::string> worker_flags = flags.log.Words();
  worker_flags.insert(worker_flags.end(), {"--join", cluster->address().ToString()});
  if (!flags.kernels.empty()) worker_flags.insert(worker_flags.end(), {"--kernels", flags.kernels});
  for (const std::string& word : flags.security.WorkerWords()) worker_flags.push_back(word);
  // Workers on other hosts must be able to reach these ones.
  if (flags.grpc.is_wildcard()) {
    worker_flags.insert(worker_flags.end(), {"--advertise", flags.grpc.host});
  }
  const auto serve = [&](UniqueFd socket) {
    cluster->sessions_.emplace_back(cluster->server_->coordinator(), std::move(socket));
  };
  SHOAL_ASSIGN_OR_RETURN(LocalWorkers workers,
                         LocalWorkers::Start({.workers = chosen,
                                              .flags = worker_flags,
                                              .cluster_token = flags.access.cluster_token,
                                              .with_pulses = true,
                                              .on_session = serve}));
  cluster->workers_.emplace(std::move(workers));
  // Keys can be revoked, and where there are any there is a token.
  const std::string token = flags.access.api_keys ? flags.access.cluster_token : "";
  cluster->client_.emplace(cluster->address().ToString(),
                           ClientOptions{.api_key = token,
                                         .cluster_token = token,
                                         .tls_pin_file = flags.security.member.certificate_file,
                                         .retry = {.attempts = 1}});
  SHOAL_RETURN_IF_ERROR(cluster->AwaitReadiness(flags.log.For("coordinator"), stop));
  return cluster;
}

LocalCluster::~LocalCluster() {
  // First, so that it does not try to go on without the workers as they leave.
  if (server_) server_->coordinator().Stop();
}

absl::Status LocalCluster::CheckServing() {
  const absl::Status running = workers_->CheckRunning();
  const absl::Status failure = server_->coordinator().failure();
  const absl::Status live = WithContext(workers_->ReadPulses().live, "worker");
  server_->SetLocalWorkersLive(failure.ok() ? failure : live);
  return running.ok() ? running : WithContext(failure, running.message());
}

absl::Status LocalCluster::AwaitReadiness(const Logger& log, const absl::Notification& stop) {
  ProgressBar bar(log);
  while (!stop.WaitForNotificationWithTimeout(absl::Milliseconds(10))) {
    const v1::ClusterStatus status = server_->coordinator().Status();
    if (status.ready()) return absl::OkStatus();
    SHOAL_RETURN_IF_ERROR(server_->coordinator().failure());
    SHOAL_RETURN_IF_ERROR(workers_->CheckRunning());
    ShowLoading(status, bar);
  }
  return absl::CancelledError("stopped while starting");
}

}  // namespace shoal
