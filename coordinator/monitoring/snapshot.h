#ifndef SHOAL_COORDINATOR_MONITORING_SNAPSHOT_H_
#define SHOAL_COORDINATOR_MONITORING_SNAPSHOT_H_

#include <cstdint>
#include <map>
#include <string>
#include <vector>

#include "absl/time/time.h"
#include "shoal/v1/inference.pb.h"

namespace shoal {

// What a worker has done since it joined. Only `used_bytes` ever falls.
struct WorkTotals {
  uint64_t incarnation = 0;
  bool gpu = false;
  double layer_seconds = 0;
  double expert_seconds = 0;
  double disk_seconds = 0;
  double output_seconds = 0;
  double active_seconds = 0;   // In a plan that had steps in flight,
  double waiting_seconds = 0;  // and of those, with none of the above to do.
  uint64_t expert_choices = 0;
  uint64_t cache_hits = 0;
  uint64_t cache_misses = 0;
  uint64_t cached_bytes = 0;
  uint64_t streamed_bytes = 0;
  uint64_t used_bytes = 0;
  uint64_t dropped_log_lines = 0;
  std::map<std::string, uint64_t> sent_bytes;  // By peer.
};

// What the status leaves out of a worker.
struct WorkerDetail {
  uint64_t incarnation = 0;
  std::string lost_cause;
  std::map<int, std::vector<int>> experts;  // Those that it holds, by layer.
  // The parts of its time_share.
  double layer_share = 0;
  double expert_share = 0;
  double disk_share = 0;
  double output_share = 0;
};

struct ClusterEvent {
  absl::Time time;
  bool fault = false;
  std::string text;
};

// The whole cluster at one moment: its status, and what the metrics and the page need besides.
struct Snapshot {
  v1::ClusterStatus status;
  std::string model;
  std::string fingerprint;
  bool leads = true;     // If not, the status says only whether the cluster is ready.
  bool loading = false;  // A new plan.
  // The parts of the status's figures that are not batch rows'.
  int running_interactive = 0;
  int waiting_interactive = 0;
  int64_t kv_tokens_interactive = 0;
  uint64_t dropped_log_lines = 0;
  double expert_imbalance = 0;             // Zero until an expert has been chosen.
  std::map<std::string, WorkTotals> work;  // By member.

  std::map<std::string, WorkerDetail> details;         // By worker.
  std::map<int, std::vector<uint64_t>> expert_counts;  // By layer.
  std::vector<ClusterEvent> events;                    // The latest, oldest first.
};

}  // namespace shoal

#endif  // SHOAL_COORDINATOR_MONITORING_SNAPSHOT_H_
