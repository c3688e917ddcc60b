#ifndef SHOAL_WORKER_WORKER_H_
#define SHOAL_WORKER_WORKER_H_

#include <cstdint>
#include <functional>
#include <optional>
#include <string>

#include "absl/status/status.h"
#include "absl/synchronization/notification.h"
#include "absl/time/time.h"
#include "common/address.h"
#include "common/logger.h"
#include "kernels/api/open_device.h"
#include "rpc/access.h"
#include "worker/weights/model_options.h"

namespace shoal {

struct WorkerOptions {
  Address coordinator;
  // If the coordinator is its parent: a SocketStream for its first membership, which it will close.
  std::optional<int> session_fd;
  std::string name;
  // Where it listens for other workers. An empty host means its own on the route to the
  // coordinator.
  Address advertise;
  DeviceOptions device;

  std::string device_label;              // As status shows it.
  std::optional<uint64_t> memory_bytes;  // By default, what the host has free.
  ModelOptions model;
  absl::Duration join_timeout = absl::Minutes(10);
  // How long it goes on working after `stop`, while another takes over.
  absl::Duration drain_timeout = absl::Seconds(25);

  Credentials credentials;  // What it shows the coordinator.
  Access access;            // What it asks of other workers, and so what it shows them.

  // Told why the cluster cannot count on this worker, or OK once it can. It must not block.
  std::function<void(const absl::Status&)> on_readiness;
  // Likewise, whether the thread that drives the device has moved within `stall_limit`.
  std::function<void(const absl::Status&)> on_liveness;
  absl::Duration stall_limit = absl::Minutes(10);
};

// Joins the coordinator, waiting for it if need be, and works until `stop`. If the coordinator is
// lost, the worker keeps its weights and joins again.
absl::Status RunWorker(const WorkerOptions& options, const Logger& log,
                       const absl::Notification& stop);
// Likewise on a device that is open already.
absl::Status RunWorker(const WorkerOptions& options, Device& device, const Logger& log,
                       const absl::Notification& stop);

}  // namespace shoal

#endif  // SHOAL_WORKER_WORKER_H_
