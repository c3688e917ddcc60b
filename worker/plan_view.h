#ifndef SHOAL_WORKER_PLAN_VIEW_H_
#define SHOAL_WORKER_PLAN_VIEW_H_

#include <cstdint>
#include <map>
#include <vector>

#include "absl/status/statusor.h"
#include "model/footprint.h"
#include "shoal/cluster/cluster.pb.h"

namespace shoal {

// A plan as one worker sees it. The pointers are into the plan.
struct PlanView {
  RunShape shape;
  Slice slice;
  const cluster::Assignment* self = nullptr;  // Null for a spare.
  const cluster::Assignment* next_stage = nullptr;
  std::vector<const cluster::Assignment*> shards;
  // By layer, then expert: an index into `shards`, or RemoteShards::kLocal.
  std::map<int, std::vector<int>> owners;
};

// Checks every index that this worker will use, and that each of its stage's experts has one owner.
absl::StatusOr<PlanView> ViewPlan(const cluster::Plan& plan, const ModelSpec& spec,
                                  uint64_t incarnation);

}  // namespace shoal

#endif  // SHOAL_WORKER_PLAN_VIEW_H_
