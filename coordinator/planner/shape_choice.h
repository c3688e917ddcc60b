#ifndef SHOAL_COORDINATOR_PLANNER_SHAPE_CHOICE_H_
#define SHOAL_COORDINATOR_PLANNER_SHAPE_CHOICE_H_

#include <optional>
#include <string>
#include <vector>

#include "coordinator/planner/search.h"

namespace shoal::planner {

// Chooses what a request leaves open of the RunShape.

struct Solution {
  RunShape shape;
  Found found;
};

// The shapes that a choice starts from: with the usual step, and with the smallest.
RunShape FirstShape(const ModelSpec& spec, const PlanRequest& request);
RunShape LeanShape(const ModelSpec& spec, const PlanRequest& request);

// Nothing if no shape fits. It adds a note for each choice.
std::optional<Solution> ChooseShape(const Problem& problem, std::vector<std::string>& notes);

// Whether its LeanShape does.
bool Fits(const Problem& problem);

// The largest context from `least` to under `context` that fits, if any does.
std::optional<int> SmallerContext(const Problem& problem, int context, int least);

}  // namespace shoal::planner

#endif  // SHOAL_COORDINATOR_PLANNER_SHAPE_CHOICE_H_
