#ifndef SHOAL_COORDINATOR_COORDINATOR_STATE_H_
#define SHOAL_COORDINATOR_COORDINATOR_STATE_H_

#include <map>
#include <memory>
#include <optional>
#include <vector>

#include "absl/synchronization/mutex.h"
#include "common/random.h"
#include "coordinator/coordinator.h"
#include "coordinator/membership/check_rounds.h"
#include "coordinator/membership/fleet.h"
#include "coordinator/monitoring/snapshot.h"
#include "coordinator/monitoring/time_ledger.h"
#include "coordinator/monitoring/work_ledger.h"
#include "coordinator/scheduler/replica_set.h"
#include "coordinator/standby/leader_link.h"

namespace shoal {

inline constexpr absl::Duration kPlanningLimit = absl::Minutes(10);
inline constexpr absl::string_view kStopping = "the coordinator is stopping";

inline bool AllRequests(const Request& /*request*/) { return true; }

// What the coordinator's lock guards, and the work that is done under it. The fleet calls back only
// from calls that hold it.
struct Coordinator::State final : Fleet::Listener {
  // Of a replica that serves.
  struct Pipeline {
    uint64_t epoch = 0;
    std::vector<WorkerConnection*> stages;  // Their leaders, in order.
  };

  State(const ServedModel& model, const Logger& log, std::function<void(bool)> on_readiness)
      : model(model),
        log(log),
        on_readiness(std::move(on_readiness)),
        counts(model.spec, model.options.state_dir, log),
        replicas(RandomId()),
        fleet(model, counts, *this, log) {}

  void OnServing(int replica, const Deployment& deployment, bool kv_kept) override;
  void OnPause(int replica) override;
  void OnGiveUp(const absl::Status& cause) override;
  void OnDistrust() override;
  void OnUnchecked(int replica) override;

  void PublishReadiness() ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex);
  void OnUsage(Member& member, const cluster::UsageReport& usage)
      ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex);
  void OnResult(Member& sender, const cluster::StepResult& result)
      ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex);
  // Equal inputs must give equal bits, so something in that stage is faulty.
  void BlameForNan(int replica, int end_layer) ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex);
  void AdvanceRounds(absl::Time now) ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex);
  // Another coordinator may have begun it, or checked it against another context.
  absl::Status Admit(Request& request) ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex);
  void SendSteps(int replica) ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex);
  // Places the requests that no serving replica has, and sets the replicas that get them going.
  void Dispatch() ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex);
  void SendAllSteps() ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex);
  void EnforceDeadlines(absl::Time now) ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex);
  std::shared_ptr<const Snapshot> TakeSnapshot() ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex);
  // Lets go of the lock while it plans.
  void RunPlannerJob() ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex);

  // Repeats a command of the fleet's until the planner has answered it.
  template <typename Command>
  typename std::invoke_result_t<Command>::value_type AwaitPlanner(Command command)
      ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex) {
    const absl::Time deadline = absl::Now() + kPlanningLimit;
    const AsyncPlanner& planner = fleet.planner();
    const auto free = [&] { return planner.has_job() || !planner.busy(); };
    do {
      if (auto outcome = command()) return *std::move(outcome);
      if (mutex.AwaitWithDeadline(absl::Condition(&free), deadline) && planner.has_job()) {
        RunPlannerJob();
      }
    } while (absl::Now() < deadline);
    return absl::DeadlineExceededError("the planner has not answered");
  }

  const ServedModel& model;
  const Logger& log;
  const std::function<void(bool)> on_readiness;
  ExpertCountStore counts;

  absl::Mutex mutex;
  ReplicaSet replicas ABSL_GUARDED_BY(mutex);
  std::map<int, Pipeline> pipelines ABSL_GUARDED_BY(mutex);  // By replica.
  CheckRounds rounds ABSL_GUARDED_BY(mutex);
  uint64_t invalidations ABSL_GUARDED_BY(mutex) = 0;
  TimeLedger ledger ABSL_GUARDED_BY(mutex);
  WorkLedger work ABSL_GUARDED_BY(mutex);
  Fleet fleet ABSL_GUARDED_BY(mutex);
  bool leading ABSL_GUARDED_BY(mutex) = true;
  std::optional<LeaderLink> leader ABSL_GUARDED_BY(mutex);  // Set if it may stand by.
  absl::Time planning_since ABSL_GUARDED_BY(mutex) = absl::InfiniteFuture();
  bool shutting_down ABSL_GUARDED_BY(mutex) = false;

  absl::Mutex snapshot_mutex ABSL_ACQUIRED_AFTER(mutex);
  std::shared_ptr<const Snapshot> snapshot ABSL_GUARDED_BY(snapshot_mutex);
  absl::Time last_tick ABSL_GUARDED_BY(snapshot_mutex) = absl::Now();
  bool planner_stuck ABSL_GUARDED_BY(snapshot_mutex) = false;
};

}  // namespace shoal

#endif  // SHOAL_COORDINATOR_COORDINATOR_STATE_H_
