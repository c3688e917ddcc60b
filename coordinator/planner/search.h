#ifndef SHOAL_COORDINATOR_PLANNER_SEARCH_H_
#define SHOAL_COORDINATOR_PLANNER_SEARCH_H_

#include "coordinator/planner/layout.h"

// Finds a good layout: it tries many plain ones, then improves the best few a change at a time.
// Its effort is bounded by a count and not by a clock, so the result is the same everywhere.
namespace shoal::planner {

struct Found {
  Layout layout;
  Score score;
};

// Stops at the first layout that fits and costs no more than `enough`. If none fits, gives the one
// that overflows least. The rig has a device, or as many as a split needs.
Found Search(Dealer& dealer, double enough = 0);

// The same, from one layout.
Found Improve(Dealer& dealer, Layout layout, double enough);

// Completes a layout that fits. Devices that are alike take their roles in the order of the rig, if
// that costs nothing.
Assessment CompleteInRigOrder(Dealer& dealer, const Found& found);

}  // namespace shoal::planner

#endif  // SHOAL_COORDINATOR_PLANNER_SEARCH_H_
