#ifndef SHOAL_COORDINATOR_PLANNER_PLAN_NOTES_H_
#define SHOAL_COORDINATOR_PLANNER_PLAN_NOTES_H_

#include "coordinator/planner/plan.h"

namespace shoal::planner {

// Says what each device does beyond its slice, and what was done to the model.
void AddNotes(const ModelSpec& spec, const Rig& rig, const PlanRequest& request,
              Placement& placement);

}  // namespace shoal::planner

#endif  // SHOAL_COORDINATOR_PLANNER_PLAN_NOTES_H_
