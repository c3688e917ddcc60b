#ifndef SHOAL_COORDINATOR_BATCH_SWEEPER_H_
#define SHOAL_COORDINATOR_BATCH_SWEEPER_H_

#include <cstdint>

#include "absl/time/time.h"
#include "coordinator/batch/store.h"

namespace shoal::batch {

// Deleting only marks a file or a job. This frees its room, in steps that hold nobody up for long.
class Sweeper {
 public:
  // Jobs that ended `retention` ago are deleted, and uploads that old which no job names; but only
  // those of the store's own model.
  Sweeper(Store& store, absl::Duration retention) : store_(store), retention_(retention) {}

  // Deletes what has expired, and uploads that broke off.
  absl::Status Expire(absl::Time now);
  // Returns whether it found anything to free.
  absl::StatusOr<bool> Step();

 private:
  static constexpr int64_t kLargestStep = 1024;

  Store& store_;
  const absl::Duration retention_;
  int64_t step_ = kLargestStep;  // In rows. It shrinks until its journal fits a full disk.
};

}  // namespace shoal::batch

#endif  // SHOAL_COORDINATOR_BATCH_SWEEPER_H_
