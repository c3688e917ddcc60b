#include "cli/process/local_workers.h"

#include <csignal>
#include <filesystem>

#include "absl/time/clock.h"
#include "common/status_macros.h"
#include "rpc/secrets.h"
#include "rpc/socket_stream.h"

namespace shoal {

absl::StatusOr<LocalWorkers> LocalWorkers::Start(const Options& options) {
  std::error_code error;
  const std::string self = std::filesystem::read_symlink("/proc/self/exe", error);
  if (error) return absl::InternalError("cannot find this program: " + error.message());

  // Other users can read a command line, but not an environment.
  const std::string token = absl::StrCat(kClusterTokenVariable, "=", options.cluster_token);
  LocalWorkers workers;
  workers.drain_timeout_ = options.drain_timeout;
  for (const LocalWorker& worker : options.workers) {
    workers.names_.push_back(options.name_prefix + worker.name);
    std::vector<std::string> command = {
        self,       "worker",      "--name",    workers.names_.back(),
        "--device", worker.device, "--threads", absl::StrCat(worker.threads)};
    if (options.memory_bytes)
      command.insert(command.end(), {"--memory", absl::StrCat(*options.memory_bytes)});
    command.insert(command.end(), options.flags.begin(), options.flags.end());
    UniqueFd sender;
    if (options.with_pulses) {
      SHOAL_ASSIGN_OR_RETURN(PulseReader pulse, PulseReader::Open(sender));
      workers.pulses_.push_back(std::move(pulse));
      command.insert(command.end(), {"--pulse-fd", absl::StrCat(sender.get())});
    }
    UniqueFd session;
    if (options.on_session) {
      SHOAL_ASSIGN_OR_RETURN(UniqueFd own, SocketStream::OpenPair(session));
      options.on_session(std::move(own));
      command.insert(command.end(), {"--session-fd", absl::StrCat(session.get())});
    }
    SHOAL_ASSIGN_OR_RETURN(ChildProcess process, ChildProcess::Start(command, {}, {token}));
    workers.processes_.push_back(std::move(process));
  }
  return workers;
}

LocalWorkers::~LocalWorkers() {
  // All at once. Each process's destructor gives it a little longer still, and then kills it.
  for (const ChildProcess& process : processes_) process.Signal(SIGTERM);
  const absl::Time deadline = absl::Now() + drain_timeout_;
  for (ChildProcess& process : processes_) process.Wait(deadline - absl::Now());
}

absl::Status LocalWorkers::CheckRunning() {
  absl::Status status;
  for (size_t i = 0; i < processes_.size(); ++i) {
    const std::optional<int> code = processes_[i].Wait(absl::ZeroDuration());
    if (!code) continue;
    status.Update(absl::UnavailableError(
        absl::StrCat("worker ", names_[i],
                     *code == 128 + SIGKILL ? " was killed, perhaps for lack of memory"
                                            : absl::StrCat(" exited with code ", *code))));
  }
  return status;
}

LocalWorkers::Health LocalWorkers::ReadPulses() {
  Health health;
  for (size_t i = 0; i < pulses_.size(); ++i) {
    pulses_[i].Read(absl::Now());
    health.live.Update(WithContext(pulses_[i].live(), names_[i]));
    health.ready.Update(WithContext(pulses_[i].ready(), names_[i]));
  }
  return health;
}

}  // namespace shoal
