#ifndef SHOAL_COORDINATOR_PLANNER_REFUSAL_H_
#define SHOAL_COORDINATOR_PLANNER_REFUSAL_H_

#include "coordinator/planner/assess.h"

namespace shoal::planner {

// For a model that does not fit: the nearest placement, by how much it is short, and what would
// fit.
PlanAttempt Refusal(const Problem& problem);

}  // namespace shoal::planner

#endif  // SHOAL_COORDINATOR_PLANNER_REFUSAL_H_
