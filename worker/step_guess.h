#ifndef SHOAL_WORKER_STEP_GUESS_H_
#define SHOAL_WORKER_STEP_GUESS_H_

#include "shoal/cluster/step.pb.h"

// A stage that both embeds and samples knows its next step's tokens before the coordinator does. So
// it begins that step at once, and the round trip costs nothing unless the guess is wrong. A wrong
// guess leaves only KV that nobody reads: past a sequence's end, in a page that is not shared.
namespace shoal {

// Turns `step` into the one that follows if each of its sequences goes on decoding and no other
// joins. False, and `step` is of no more use, if that step cannot be known or needs a new page.
bool GuessNextStep(const cluster::StepResult& result, int context, cluster::Step& step);

// Whether the layers do the same for both. Their sampling may differ.
bool HaveSameRows(const cluster::Step& a, const cluster::Step& b);

}  // namespace shoal

#endif  // SHOAL_WORKER_STEP_GUESS_H_
