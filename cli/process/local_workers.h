#ifndef SHOAL_CLI_PROCESS_LOCAL_WORKERS_H_
#define SHOAL_CLI_PROCESS_LOCAL_WORKERS_H_

#include <cstdint>
#include <functional>
#include <optional>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "cli/process/devices.h"
#include "cli/process/pulse.h"
#include "common/child_process.h"

namespace shoal {

// Worker processes that share this host. They end with this object, or with this process.
class LocalWorkers {
 public:
  struct Options {
    std::vector<LocalWorker> workers;
    std::string name_prefix;
    std::optional<uint64_t> memory_bytes;  // Each. By default the free memory is shared out.
    std::vector<std::string> flags;        // For every `shoal worker`.
    std::string cluster_token;
    absl::Duration drain_timeout;  // How long they may go on working once told to stop.
    bool with_pulses = false;
    // If the coordinator is in this process: takes its end of each worker's SocketStream.
    std::function<void(UniqueFd)> on_session;
  };

  static absl::StatusOr<LocalWorkers> Start(const Options& options);

  LocalWorkers(LocalWorkers&&) = default;
  ~LocalWorkers();

  // Fails, naming it, if any worker has exited.
  absl::Status CheckRunning();

  struct Health {
    absl::Status live;
    absl::Status ready;
  };
  // Of them all, if they were started `with_pulses`. A failure names a worker.
  Health ReadPulses();

 private:
  LocalWorkers() = default;

  absl::Duration drain_timeout_;
  std::vector<std::string> names_;
  std::vector<PulseReader> pulses_;
  std::vector<ChildProcess> processes_;
};

}  // namespace shoal

#endif  // SHOAL_CLI_PROCESS_LOCAL_WORKERS_H_
