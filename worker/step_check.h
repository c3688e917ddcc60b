#ifndef SHOAL_WORKER_STEP_CHECK_H_
#define SHOAL_WORKER_STEP_CHECK_H_

#include "absl/status/status.h"
#include "model/footprint.h"
#include "shoal/cluster/step.pb.h"

namespace shoal {

inline int OutputRows(const cluster::SequenceStep& sequence) {
  return sequence.targets_size() + (sequence.has_sampling() ? 1 : 0);
}

// Kernels trust their arguments, so every size and index that arrives is checked here first.
absl::Status CheckStep(const cluster::Step& step, const ModelSpec& spec, const RunShape& shape);

}  // namespace shoal

#endif  // SHOAL_WORKER_STEP_CHECK_H_
