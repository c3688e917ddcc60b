#include "coordinator/membership/fleet.h"

#include <algorithm>

#include "absl/strings/str_join.h"
#include "absl/time/clock.h"
#include "common/status_macros.h"
#include "common/utf8.h"
#include "coordinator/monitoring/status_report.h"

namespace shoal {
namespace {

using Goal = AsyncPlanner::Goal;
using Standing = Member::Standing;

}  // namespace

Fleet::Fleet(const ServedModel& model, const ExpertCountStore& counts, Listener& listener,
             const Logger& log)
    : model_(model),
      counts_(counts),
      listener_(listener),
      log_(log),
      started_(absl::Now()),
      survey_(ProbeFor(model.spec), model.options.grpc_links_only, model.options.nccl),
      last_progress_(started_) {
  ReviewMembers();
}

void Fleet::Enter(Phase phase, std::string detail) {
  const Phase before = std::exchange(phase_, phase);
  detail_ = std::move(detail);
  if (phase == before) return;
  const absl::Time now = absl::Now();
  if (before == Phase::kWaiting) time_without_plan_ += now - last_progress_;
  if (before == Phase::kServing) time_without_plan_ = absl::ZeroDuration();
  last_progress_ = now;
}

void Fleet::Fail(const absl::Status& cause) {
  failure_ = {cause.code(), absl::StrCat(cause.message(), roster_.DescribeAbsent())};
  if (!StartingLocally()) log_.Warning(failure_.message());
  HaltAll();
  Enter(Phase::kWaiting, std::string(failure_.message()));
}

void Fleet::Stop() {
  Enter(Phase::kStopped, "the coordinator is stopping");
  HaltAll();
  ReleaseLeavers();
}

void Fleet::Reset() {
  Enter(Phase::kWaiting, "");
  HaltAll();
  for (const Member& member : roster_.members()) member.line->HangUp();
  roster_.members().clear();
  replicas_.clear();
  deployment_.reset();
  handover_.reset();
  failure_ = absl::OkStatus();
  replacing_ = false;
  awaits_former_workers_ = true;
  time_without_plan_ = absl::ZeroDuration();
  started_ = last_progress_ = absl::Now();
  ReviewMembers();
}

void Fleet::ReviewMembers() {
  if (stopped()) return ReleaseLeavers();
  if (!deployment_) {
    PlanFirst();
    return ReleaseLeavers();
  }
  survey_.Advance(roster_.members(), absl::Now());
  if (phase_ == Phase::kWaiting) Repair();
  ReplaceWithdrawn();
  ReleaseLeavers();
  // A load is left to finish first, and then this is called again.
  if (!AllServing() || handover_ || replacing_) return;
  const auto is_newcomer = [](const Member& member) {
    return member.standing() == Standing::kGood && !member.considered;
  };
  if (std::ranges::none_of(roster_.members(), is_newcomer)) return;
  std::optional<absl::StatusOr<Deployment>> next = AskPlanner(Goal::kImprove);
  if (!next) return;
  for (Member& member : roster_.members()) member.considered |= is_newcomer(member);
  Improve(*std::move(next)).IgnoreError();
}

std::optional<absl::StatusOr<Deployment>> Fleet::AskPlanner(Goal goal) {
  return planner_.Ask(goal, epoch_, deployment(), [&] {
    return deployment_ && goal != Goal::kRebalance ? deployment_->counts : counts_.counts();
  });
}

void Fleet::OnPlanned(const AsyncPlanner::Job& job, absl::StatusOr<Deployment> answer) {
  planner_.Finish(job, std::move(answer));
  ReviewMembers();
}

void Fleet::PlanFirst() {
  const ServingOptions& options = model_.options;
  const size_t joined =
      std::count_if(roster_.members().begin(), roster_.members().end(), [](const Member& member) {
        return !member.quarantine && !member.leaving && !member.drained;
      });
  size_t absent = 0;
  for (const std::string& name : options.local_workers) absent += roster_.Find(name) ? 0 : 1;
  const size_t least = std::max<size_t>(
      std::max(options.min_workers, options.plan.workers().value_or(1)), joined + absent);
  // Without waiting for enough of them: a worker is ready only once it is measured, and a rolling
  // update that mends broken workers goes on only once the first is ready.
  if (absent == 0) survey_.Advance(roster_.members(), absl::Now());
  // A cluster that served without some of its workers must not wait for them now.
  const bool resumes = !awaits_former_workers_ && absent == 0 && roster_.HoldsWholeReplica();
  if (joined < least && !resumes) {
    return Enter(Phase::kWaiting, absl::StrCat("waiting for workers: ", joined, " of ", least,
                                               " have joined", roster_.DescribeAbsent()));
  }
  if (std::ranges::count(roster_.members(), Standing::kGood, &Member::standing) < joined) {
    return Enter(Phase::kWaiting, "measuring the speed of " + roster_.StillMeasuring());
  }
  if (const std::string former = roster_.FormerMateStillAway();
      awaits_former_workers_ && !former.empty()) {
    return Enter(Phase::kWaiting,
                 absl::StrCat("waiting for ", former, ", which holds part of the last plan"));
  }
  std::optional<absl::StatusOr<Deployment>> first = AskPlanner(Goal::kImprove);
  if (!first) return Enter(Phase::kWaiting, "planning");
  for (Member& member : roster_.members()) member.considered = true;
  Apply(*std::move(first));
}

void Fleet::Repair() {
  std::optional<absl::StatusOr<Deployment>> next = AskPlanner(Goal::kRepair);
  next ? Apply(*std::move(next)) : Enter(Phase::kWaiting, "planning");
}

std::optional<absl::Status> Fleet::ReplaceWithdrawn() {
  replacing_ = false;
  const auto withdrawn = [](const Member& member) { return member.drained || member.leaving; };
  const auto uses_withdrawn = [&](const Deployment& deployment) {
    return std::any_of(roster_.members().begin(), roster_.members().end(),
                       [&](const Member& member) {
                         return withdrawn(member) && deployment.PartOf(member) != nullptr;
                       });
  };
  if (handover_ && uses_withdrawn(handover_->next)) handover_.reset();
  if (!HasPlan() || handover_ || !uses_withdrawn(*deployment_)) return absl::OkStatus();
  std::optional<absl::StatusOr<Deployment>> planned = AskPlanner(Goal::kReplace);
  replacing_ = !planned;
  if (replacing_) return std::nullopt;
  SHOAL_ASSIGN_OR_RETURN(Deployment next, *std::move(planned));

  std::vector<Member*> newcomers;
  for (Member& member : roster_.members()) {
    if (next.PartOf(member) != nullptr && !InPlan(member)) newcomers.push_back(&member);
  }
  if (!AllServing() || newcomers.empty()) {
    Apply(std::move(next));
    return absl::OkStatus();
  }
  handover_ = {std::move(next), NextEpoch(), absl::Now()};
  cluster::CoordinatorMessage message;
  *message.mutable_plan() =
      PlanMessage(model_, handover_->next, handover_->epoch, roster_.members());
  message.mutable_plan()->set_preload(true);
  for (Member* member : newcomers) {
    log_.Info("worker ", member->join.name(), " loads its slice ahead of a hand-over");
    member->progress.Clear();
    member->line->Send(message);
  }
  return absl::OkStatus();
}

// One that the others cannot replace has nothing to wait for either.
void Fleet::ReleaseLeavers() {
  const bool needed = HasPlan() && (replacing_ || keeps_leavers_ || (AllServing() && handover_));
  for (Member& member : roster_.members()) {
    if (!member.leaving || (needed && InPlan(member))) continue;
    cluster::CoordinatorMessage message;
    message.set_released(true);
    member.line->Send(std::move(message));
  }
}

absl::StatusOr<Moves> Fleet::Improve(absl::StatusOr<Deployment> next) {
  SHOAL_RETURN_IF_ERROR(next.status());
  const Moves moves = MovesBetween(*deployment_, *next);
  if (moves.layers + moves.experts > 0 || next->shape != deployment_->shape ||
      next->Replicas().size() > replicas_.size()) {
    Apply(std::move(next));
  } else {
    deployment_->spares = next->spares;
  }
  return moves;
}

std::optional<absl::StatusOr<Moves>> Fleet::Rebalance() {
  if (!AllServing()) return absl::UnavailableError("the cluster is not ready; see its status");
  std::optional<absl::StatusOr<Deployment>> next = AskPlanner(Goal::kRebalance);
  if (!next) return std::nullopt;
  planner_.Forget(Goal::kRebalance);  // The next one has newer counts.
  return Improve(*std::move(next));
}

// A worker drops the links of epochs that it has passed, perhaps under an earlier coordinator.
uint64_t Fleet::NextEpoch() {
  for (const Member& member : roster_.members()) {
    newest_epoch_ = std::max(newest_epoch_, member.join.last_plan().epoch());
  }
  return ++newest_epoch_;
}

void Fleet::Apply(absl::StatusOr<Deployment> next) {
  handover_.reset();
  replacing_ = false;
  if (!next.ok()) return Fail(next.status());
  if (deployment_ && next->shape.kv_pages < deployment_->shape.kv_pages) {
    log_.Warning("the KV pool shrinks to ", next->shape.kv_pages * kPageTokens,
                 " tokens until there is room again");
  }
  if (!deployment_) {
    for (const std::string& note : next->notes) log_.Info(note);
    if (!next->spares.empty()) log_.Info(SpareNote(next->spares));
  }
  std::set<int> started;
  const auto wanted = next->Replicas();
  for (const auto& [number, workers] : wanted) {
    if (!Continues(number, *next)) started.insert(number);
  }
  Enter(Phase::kLoading, "");
  for (const auto& [number, replica] : replicas_) {
    if (started.contains(number) || !wanted.contains(number)) Halt(number);
  }
  std::erase_if(replicas_, [&](const auto& entry) { return !wanted.contains(entry.first); });
  deployment_ = *std::move(next);
  for (const int number : started) {
    replicas_[number] = {Replica::State::kLoading, NextEpoch(), absl::Now(),
                         replicas_[number].retries};
  }
  epoch_ = started.empty() ? NextEpoch() : newest_epoch_;
  log_.Info("plan ", epoch_, ": ", deployment_->parts.size(), " of ", roster_.members().size(),
            " workers", wanted.size() > 1 ? absl::StrCat(" in ", wanted.size(), " replicas") : "",
            ", a context of ", deployment_->shape.context, " and KV for ",
            deployment_->shape.kv_pages * kPageTokens, " tokens");
  SendPlan(started);
  if (std::ranges::all_of(replicas_, [](const auto& entry) {
        return entry.second.state == Replica::State::kServing;
      }))
    Enter(Phase::kServing, "");
  ReleaseLeavers();
}

std::string Fleet::StillLoading(const Deployment& deployment, bool all) const {
  std::vector<std::string> names;
  for (const Member& member : roster_.members()) {
    if (deployment.PartOf(member) != nullptr && (all || !InPlan(member)) &&
        !member.progress.ready()) {
      names.push_back(member.join.name());
    }
  }
  return absl::StrJoin(names, ", ");
}

absl::Duration Fleet::TimeWithoutPlan(absl::Time now) const {
  return phase_ == Phase::kWaiting && !planner_.busy() && !serving()
             ? time_without_plan_ + (now - last_progress_)
             : absl::ZeroDuration();
}

std::string Fleet::detail() const {
  if (phase_ != Phase::kLoading) return detail_;
  const std::string names = StillLoading(*deployment_, /*all=*/true);
  return names.empty() ? "starting a new plan" : "loading on " + names;
}

void Fleet::WriteTo(v1::ClusterStatus& status, const ExpertCounts& counts,
                    double busy_seconds) const {
  status.set_ready(serving());
  if (!serving()) status.set_detail(ToValidUtf8(detail()));
  status.set_epoch(epoch_);
  status.set_failovers(failovers_);
  status.set_quarantines(quarantines_);
  link_faults_.WriteTo(status);
  const bool in_force = HasPlan() || phase_ == Phase::kRecovering || serving();
  const auto serves = [&](const Deployment::Part& part) { return IsServing(part); };
  StatusReport{roster_, survey_, in_force ? deployment() : nullptr, counts, busy_seconds, serves}
      .WriteTo(status);
  if (const int asked = model_.options.plan.replicas.value_or(1);
      deployment_ && replicas_.size() < asked) {
    status.add_warnings(absl::StrCat("there are workers for only ", replicas_.size(), " of the ",
                                     asked, " replicas"));
  }
  if (!handover_) return;
  for (v1::WorkerStatus& worker : *status.mutable_workers()) {
    for (const auto& [incarnation, part] : handover_->next.parts) {
      if (part.worker == worker.name() && worker.state() == "spare") worker.set_state("loading");
    }
  }
}

}  // namespace shoal
