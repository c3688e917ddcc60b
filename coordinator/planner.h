#ifndef SHOAL_COORDINATOR_PLANNER_H_
#define SHOAL_COORDINATOR_PLANNER_H_

#include <cstdint>
#include <span>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "model/footprint.h"

namespace shoal {

struct WorkerBudget {
  std::string name;
  uint64_t memory_bytes = 0;
  int threads = 1;
};

// stages × shards workers. Each stage's experts are split `shards` ways, its owner holding one
// share.
struct Split {
  int stages = 1;
  int shards = 1;

  int workers() const { return stages * shards; }
};

// Fails if the model cannot be split so, whatever the workers.
absl::Status CheckSplit(const ModelSpec& spec, const Split& split);

// A slice for each of the first split.workers() workers: a stage's owner, then its shards. Stage
// boundaries make the fullest worker as empty as it can be. RESOURCE_EXHAUSTED, saying by how
// much, if that worker's slice does not fit.
absl::StatusOr<std::vector<Slice>> PlanSlices(const ModelSpec& spec, const RunShape& shape,
                                              const Split& split,
                                              std::span<const WorkerBudget> workers);

}  // namespace shoal

#endif  // SHOAL_COORDINATOR_PLANNER_H_
