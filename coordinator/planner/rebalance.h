#ifndef SHOAL_COORDINATOR_PLANNER_REBALANCE_H_
#define SHOAL_COORDINATOR_PLANNER_REBALANCE_H_

#include "coordinator/planner/layout.h"

namespace shoal::planner {

// Evens out a plan that fits by the request's counts. If the request says what is held, gives the
// plan that moves least of those that are about as good. Its own result is left as it is.
Assessment Rebalance(Dealer& dealer, Assessment fresh);

}  // namespace shoal::planner

#endif  // SHOAL_COORDINATOR_PLANNER_REBALANCE_H_
