#ifndef SHOAL_COORDINATOR_MEMBERSHIP_FLEET_H_
#define SHOAL_COORDINATOR_MEMBERSHIP_FLEET_H_

#include <cstdint>
#include <map>
#include <optional>
#include <set>
#include <string>
#include <vector>

#include "absl/functional/function_ref.h"
#include "common/logger.h"
#include "coordinator/membership/async_planner.h"
#include "coordinator/membership/deployment.h"
#include "coordinator/membership/expert_count_store.h"
#include "coordinator/membership/link_faults.h"
#include "coordinator/membership/recovery_policy.h"
#include "coordinator/membership/serving_history.h"
#include "shoal/v1/inference.pb.h"

namespace shoal {

// Keeps a plan running on whichever workers there are. Each of its replicas starts and stops alone.
// It knows nothing of requests, and has no threads or locks.
class Fleet {
 public:
  class Listener {
   public:
    virtual ~Listener() = default;
    virtual void OnServing(int replica, const Deployment& deployment, bool kv_kept) = 0;
    virtual void OnPause(int replica) = 0;
    // The open requests cannot go on.
    virtual void OnGiveUp(const absl::Status& cause) = 0;
    // A worker that has served may have been wrong for some time.
    virtual void OnDistrust() = 0;
    // A worker has stopped serving, and no canary will vouch for its last work.
    virtual void OnUnchecked(int replica) = 0;
  };

  // All four must outlive this.
  Fleet(const ServedModel& model, const ExpertCountStore& counts, Listener& listener,
        const Logger& log);

  // The line must stay valid until Leave(). A worker that is refused is told why.
  void Join(const cluster::Join& join, WorkerConnection& line);
  void Leave(WorkerConnection& line);
  // Takes what concerns membership and plans, and ignores the rest.
  void HandleMessage(Member& member, const cluster::WorkerMessage& message);
  // Enforces the deadlines.
  void Tick(absl::Time now, absl::FunctionRef<bool(int replica)> busy);
  // The coordinator is about to stop, so workers that are stopping too stay for its last requests.
  void KeepLeavers() { keeps_leavers_ = true; }
  void Stop();
  // Sends every worker away, to join whoever leads, and is then as if it had just been made.
  void Reset();

  // Whoever runs the planner's jobs hands each one's answer back.
  AsyncPlanner& planner() { return planner_; }
  void OnPlanned(const AsyncPlanner::Job& job, absl::StatusOr<Deployment> answer);

  // A replica has moved, and perhaps as far as a new token.
  void NoteProgress(int replica, bool token);
  // Halts a replica. It starts again after a pause.
  void Recover(int replica, const std::string& cause);
  // The worker is told the cause, and exits.
  void Evict(const Member& member, const std::string& cause);
  void Quarantine(Member& member, const std::string& cause);

  // These two give nothing while they wait for the planner. Call them again after its next answer.
  std::optional<absl::StatusOr<Moves>> Rebalance();
  std::optional<absl::Status> Drain(const std::string& name, bool undo);
  // A member is readmitted once it has passed the test that this begins.
  absl::Status Unquarantine(const std::string& name);

  // Whether any replica does.
  bool serving() const;
  bool HasReplica(int number) const { return replicas_.contains(number); }
  bool loading() const { return phase_ == Phase::kLoading; }
  bool stopped() const { return phase_ == Phase::kStopped; }
  // While there is no plan to load: how long there has been none, in all, since it last served.
  absl::Duration TimeWithoutPlan(absl::Time now) const;
  // Why it is not serving.
  std::string detail() const;
  // Why it cannot serve on the workers that it has. OK while it can or may yet.
  const absl::Status& failure() const { return failure_; }
  uint64_t epoch() const { return epoch_; }  // The latest of the replicas'.
  uint64_t weights_digest() const { return history_.weights_digest(); }

  const std::string& fingerprint() const {
    return history_.fingerprint();
  }  // Empty until it first serves.
  const Deployment* deployment() const { return deployment_ ? &*deployment_ : nullptr; }
  Roster& roster() { return roster_; }
  std::vector<Member*> MembersOf(int replica);
  // Those of every replica that serves.
  std::vector<Member*> ServingMembers();
  // All but the requests and their KV.
  void WriteTo(v1::ClusterStatus& status, const ExpertCounts& counts, double busy_seconds) const;

 private:
  // Of the plan as a whole. In any but the last, some replicas may serve.
  enum class Phase { kWaiting, kLoading, kServing, kRecovering, kStopped };

  struct Replica {
    enum class State { kLoading, kServing, kHalted };

    State state = State::kHalted;
    uint64_t epoch = 0;
    absl::Time last_progress;
    RecoveryPolicy retries;
    bool faulted = false;  // It is halted with no worker known to be dead.
  };

  // A plan whose newcomers load while the present one still serves.
  struct Handover {
    Deployment next;
    uint64_t epoch;
    absl::Time last_progress;
  };

  void Enter(Phase phase, std::string detail);
  void Halt(int replica);
  void HaltAll();
  // True if one was not halted already.
  bool HaltReplicasOf(const Member& member);
  // Whether it can go on under `next` as it is.
  bool Continues(int replica, const Deployment& next) const;
  void SendPlan(const std::set<int>& started);
  void OnLinkFault(Member& member, const cluster::Fault& fault);
  bool IsServing(const Deployment::Part& part) const;
  void Fail(const absl::Status& cause);
  void Lose(const Member& member, const std::string& cause);

  // Measures newcomers, and plans if the cluster lacks a plan or should have another.
  void ReviewMembers();
  void PlanFirst();
  void Repair();
  // Plans without the workers that are draining or leaving, if the plan has any.
  // Empty while it waits for the planner.
  std::optional<absl::Status> ReplaceWithdrawn();
  void ReleaseLeavers();
  // Applies the plan only if it moves something.
  absl::StatusOr<Moves> Improve(absl::StatusOr<Deployment> next);
  void Apply(absl::StatusOr<Deployment> next);
  uint64_t NextEpoch();
  std::optional<absl::StatusOr<Deployment>> AskPlanner(AsyncPlanner::Goal goal);
  // What a member was doing, to follow "while".
  std::string ActivityOf(const Member& member) const;

  void OnWorkerFault(Member& member, const std::string& cause);
  void OnProgress(Member& member, const cluster::PlanProgress& progress);
  void BeginServing(int replica);
  // True if a worker was blamed.
  bool JudgeLinks(absl::Time now);
  void EndRecovery(absl::Time now);
  void EndStalledLoad();
  void LoseSilentWorkers(absl::Time now);
  void EnforceStartDeadlines(absl::Time now);

  bool AllServing() const { return phase_ == Phase::kServing; }
  bool HasPlan() const { return phase_ == Phase::kLoading || phase_ == Phase::kServing; }
  bool InPlan(const Member& member) const {
    return deployment_ && deployment_->PartOf(member) != nullptr;
  }
  // While a local cluster starts, its command reports a failure and exits.
  bool StartingLocally() const {
    return fingerprint().empty() && !model_.options.local_workers.empty();
  }
  // The newcomers to `deployment` or, if `all`, its workers that have not reported being ready.
  std::string StillLoading(const Deployment& deployment, bool all) const;

  const ServedModel& model_;
  const ExpertCountStore& counts_;
  Listener& listener_;
  const Logger& log_;
  absl::Time started_;

  Roster roster_;
  Survey survey_;
  AsyncPlanner planner_{roster_, survey_};
  LinkFaults link_faults_;
  Phase phase_ = Phase::kWaiting;
  std::string detail_;
  absl::Status failure_;
  uint64_t epoch_ = 0;
  uint64_t newest_epoch_ = 0;             // A hand-over's may be newer than the plan's.
  std::optional<Deployment> deployment_;  // The latest.
  std::optional<Handover> handover_;
  ServingHistory history_;
  std::map<int, Replica> replicas_;  // Those of the deployment.
  absl::Time last_progress_;         // A new phase, or a load's progress.
  bool replacing_ = false;           // A hand-over is being planned.
  bool keeps_leavers_ = false;
  bool awaits_former_workers_ = true;
  absl::Duration time_without_plan_;
  uint64_t failovers_ = 0;
  uint64_t quarantines_ = 0;
};

}  // namespace shoal

#endif  // SHOAL_COORDINATOR_MEMBERSHIP_FLEET_H_
