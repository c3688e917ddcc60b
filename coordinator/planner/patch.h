#ifndef SHOAL_COORDINATOR_PLANNER_PATCH_H_
#define SHOAL_COORDINATOR_PLANNER_PATCH_H_

#include <cstdint>
#include <vector>

#include "coordinator/planner/plan.h"

namespace shoal {

struct LostSlice {
  Slice slice;
  uint64_t bytes;  // Its whole footprint.
  bool on_gpu;
  std::string worker;
};

// Completes `request.held` and moves nothing that is in it, so every stage keeps its KV. A lost
// slice goes back to its worker, or to the fastest spare with room; failing that, a lost shard's
// experts are shared out. RESOURCE_EXHAUSTED if that is not enough.
absl::StatusOr<Placement> PatchPlan(const ModelSpec& spec, const Rig& rig,
                                    const PlanRequest& request, const RunShape& shape,
                                    std::vector<LostSlice> lost);

}  // namespace shoal

#endif  // SHOAL_COORDINATOR_PLANNER_PATCH_H_
