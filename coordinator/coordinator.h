#ifndef SHOAL_COORDINATOR_COORDINATOR_H_
#define SHOAL_COORDINATOR_COORDINATOR_H_

#include <cstdint>
#include <functional>
#include <optional>
#include <string>

#include "absl/synchronization/mutex.h"
#include "common/logger.h"
#include "coordinator/deployment.h"
#include "coordinator/expert_count_store.h"
#include "coordinator/scheduler.h"
#include "coordinator/time_ledger.h"
#include "shoal/v1/inference.pb.h"

namespace shoal {

// How long a request waits for a cluster that cannot serve.
inline constexpr absl::Duration kWaitForWorkers = absl::Seconds(30);

// Keeps a plan running on the workers, and feeds it the scheduler's steps. It has no thread of its
// own: whoever brings news also sends what follows from it. Thread-safe; no call waits for a peer.
class Coordinator {
 public:
  // `on_readiness` is called under the lock whenever readiness changes.
  Coordinator(const ServedModel& model, const Logger& log, std::function<void(bool)> on_readiness);

  // The line must stay valid until Leave(). A worker that is refused is told why.
  void Join(const cluster::Join& join, WorkerLine& line);
  void Hear(WorkerLine& line, const cluster::WorkerMessage& message);
  void Leave(WorkerLine& line);

  // Returns a ticket for Cancel().
  absl::StatusOr<uint64_t> Submit(Request request);
  void Cancel(uint64_t ticket);

  absl::StatusOr<v1::RebalanceResponse> Rebalance();

  // Enforces the deadlines and saves the expert counts. One thread calls it a few times a second.
  void Tick(absl::Time now);
  // Ends every request as retryable, and takes no more.
  void Stop();

  // How far the workers' results are known to be sound. A reply may be kept for good once
  // `vouched_until` has passed its end, with `quarantines` as it was at its start.
  struct Trust {
    absl::Time vouched_until = absl::InfinitePast();
    uint64_t quarantines = 0;
  };
  Trust trust() const;
  // Brings the next round of canaries forward.
  void CheckSoon();

  v1::ClusterStatus Status() const;
  // It never changes. UNAVAILABLE, with the reason, until a flag or the first plan has set it.
  absl::StatusOr<int> context() const;
  std::string fingerprint() const;
  // Why the cluster cannot serve on the workers that it has. OK while it can or may yet.
  absl::Status failure() const;

 private:
  enum class Phase { kWaiting, kLoading, kServing, kRecovering, kStopped };

  void Enter(Phase phase, std::string detail) ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  void Fail(const absl::Status& cause) ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  // Measures newcomers, and plans if the cluster lacks a plan or they would improve it.
  void ReviewMembers() ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  void PlanFirst() ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  void Repair() ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  // Applies the plan only if it moves something.
  absl::StatusOr<Moves> Improve(ExpertCounts counts) ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  void Apply(absl::StatusOr<Deployment> next) ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  void Lose(const Member& member, const std::string& cause) ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  void Recover(const std::string& cause) ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  void EnforceDeadlines(absl::Time now) ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);

  void OnWorkerFault(Member& member, const std::string& cause)
      ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  void OnUsage(Member& member, const cluster::UsageReport& usage)
      ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  void OnProgress(Member& member, const cluster::PlanProgress& progress)
      ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  void OnResult(const cluster::StepResult& result) ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  void SendSteps() ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);

  Deployer MakeDeployer() const ABSL_SHARED_LOCKS_REQUIRED(mutex_);
  bool Planned() const ABSL_SHARED_LOCKS_REQUIRED(mutex_) {
    return phase_ == Phase::kLoading || phase_ == Phase::kServing;
  }
  bool InPlan(const Member& member) const ABSL_SHARED_LOCKS_REQUIRED(mutex_) {
    return deployment_ && deployment_->PartOf(member) != nullptr;
  }
  std::string StillLoading() const ABSL_SHARED_LOCKS_REQUIRED(mutex_);

  const ServedModel& model_;
  const Logger& log_;
  const std::function<void(bool)> on_readiness_;
  ExpertCountStore counts_;
  absl::Time counts_saved_;  // Tick()'s.

  mutable absl::Mutex mutex_;
  Roster roster_ ABSL_GUARDED_BY(mutex_);
  Survey survey_ ABSL_GUARDED_BY(mutex_);
  Scheduler scheduler_ ABSL_GUARDED_BY(mutex_);
  TimeLedger ledger_ ABSL_GUARDED_BY(mutex_);
  Phase phase_ ABSL_GUARDED_BY(mutex_) = Phase::kWaiting;
  std::string detail_ ABSL_GUARDED_BY(mutex_);
  absl::Status failure_ ABSL_GUARDED_BY(mutex_);
  uint64_t epoch_ ABSL_GUARDED_BY(mutex_) = 0;
  std::optional<Deployment> deployment_ ABSL_GUARDED_BY(mutex_);  // The latest.
  WorkerLine* first_stage_ ABSL_GUARDED_BY(mutex_) = nullptr;     // While Planned().
  std::string fingerprint_ ABSL_GUARDED_BY(mutex_);               // Empty until it first serves.
  absl::Time last_progress_ ABSL_GUARDED_BY(mutex_);  // A new phase, a load's progress or a result.
  int faults_in_a_row_ ABSL_GUARDED_BY(mutex_) = 0;
};

}  // namespace shoal

#endif  // SHOAL_COORDINATOR_COORDINATOR_H_
