#include "coordinator/coordinator.h"

#include <algorithm>

#include "absl/strings/str_join.h"
#include "absl/time/clock.h"
#include "common/random.h"
#include "common/status_macros.h"
#include "common/utf8.h"
#include "coordinator/status_report.h"

namespace shoal {
namespace {

constexpr int kMaxWaiting = 1024;
constexpr absl::Duration kSilenceLimit = absl::Seconds(9);
// For a survey, a load or a step that makes no progress although its workers are alive.
constexpr absl::Duration kStallLimit = absl::Minutes(10);
// A broken link usually means a dead worker. The pause lets that news arrive first.
constexpr absl::Duration kRecoveryPause = absl::Milliseconds(250);
constexpr int kFaultsBeforeFailing = 3;
constexpr absl::Duration kSavePeriod = absl::Seconds(5);

void Refuse(WorkerLine& line, absl::string_view cause) {
  cluster::CoordinatorMessage message;
  message.set_refusal(std::string(cause));
  line.Send(std::move(message));
}

bool AllRequests(const Request& /*request*/) { return true; }

}  // namespace

Coordinator::Coordinator(const ServedModel& model, const Logger& log,
                         std::function<void(bool)> on_readiness)
    : model_(model),
      log_(log),
      on_readiness_(std::move(on_readiness)),
      counts_(model.spec, model.options.state_dir, log),
      survey_(ProbeFor(model.spec), model.options.grpc_links_only),
      scheduler_(RandomId()),
      last_progress_(absl::Now()) {
  ReviewMembers();
}

void Coordinator::Enter(Phase phase, std::string detail) {
  const bool was_ready = phase_ == Phase::kServing;
  if (phase != phase_) last_progress_ = absl::Now();
  phase_ = phase;
  detail_ = std::move(detail);
  if (was_ready != (phase == Phase::kServing)) on_readiness_(!was_ready);
}

void Coordinator::Fail(const absl::Status& cause) {
  // While a local cluster starts, its command reports the failure and exits.
  if (!fingerprint_.empty() || model_.options.local_workers.empty()) log_.Warning(cause.message());
  failure_ = cause;
  Enter(Phase::kWaiting, std::string(cause.message()));
}

void Coordinator::Join(const cluster::Join& join, WorkerLine& line) {
  absl::MutexLock lock(&mutex_);
  if (phase_ == Phase::kStopped) return line.HangUp();
  if (const Member* same = roster_.Find(join.incarnation())) {
    same->line->HangUp();
    Lose(*same, "it connected again");
  }
  if (const absl::Status added = roster_.Add(join, line, absl::Now()); !added.ok()) {
    log_.Warning("refused worker ", join.name(), ": ", added.message());
    return Refuse(line, added.message());
  }
  log_.Info("worker ", join.name(), " joined from ", join.address());
  line.Send({});
  ReviewMembers();
}

void Coordinator::Leave(WorkerLine& line) {
  absl::MutexLock lock(&mutex_);
  if (const Member* member = roster_.Find(line)) Lose(*member, "its connection closed");
}

void Coordinator::Lose(const Member& member, const std::string& cause) {
  if (phase_ != Phase::kStopped) {
    log_.Warning("lost worker ", member.join.name(), ": ", cause);
    if (InPlan(member)) Enter(Phase::kWaiting, "");
  }
  roster_.Remove(member);
  ReviewMembers();
}

void Coordinator::ReviewMembers() {
  if (phase_ == Phase::kStopped) return;
  if (!deployment_) return PlanFirst();
  survey_.Advance(roster_.members(), absl::Now());
  if (phase_ == Phase::kWaiting) return Repair();
  // A load is left to finish first, and then this is called again.
  if (phase_ != Phase::kServing) return;
  bool newcomers = false;
  for (Member& member : roster_.members()) {
    if (member.speed && !std::exchange(member.considered, true)) newcomers = true;
  }
  if (newcomers) Improve(deployment_->counts).IgnoreError();
}

void Coordinator::PlanFirst() {
  const ServingOptions& options = model_.options;
  const size_t joined = roster_.members().size();
  size_t absent = 0;
  for (const std::string& name : options.local_workers) absent += roster_.Has(name) ? 0 : 1;
  const size_t least = std::max<size_t>(
      std::max(options.min_workers, options.plan.split.value_or(Split{}).workers()),
      joined + absent);
  if (joined < least) {
    return Enter(Phase::kWaiting,
                 absl::StrCat("waiting for workers: ", joined, " of ", least, " have joined"));
  }
  survey_.Advance(roster_.members(), absl::Now());
  const Deployer deployer = MakeDeployer();
  if (deployer.members.size() < joined)
    return Enter(Phase::kWaiting, "the workers are measuring their speed");
  for (Member& member : roster_.members()) member.considered = true;
  Apply(deployer.Plan(counts_.counts()));
}

void Coordinator::Repair() {
  const Deployer deployer = MakeDeployer();
  if (deployer.members.empty())
    return Fail(absl::UnavailableError("waiting for workers: none is left"));
  Apply(deployer.Repair());
}

absl::StatusOr<Moves> Coordinator::Improve(ExpertCounts counts) {
  SHOAL_ASSIGN_OR_RETURN(Deployment next, MakeDeployer().Plan(std::move(counts)));
  const Moves moves = MovesBetween(*deployment_, next);
  if (moves.layers + moves.experts > 0 || next.shape != deployment_->shape) Apply(std::move(next));
  return moves;
}

absl::StatusOr<v1::RebalanceResponse> Coordinator::Rebalance() {
  absl::MutexLock lock(&mutex_);
  if (phase_ != Phase::kServing)
    return absl::UnavailableError("the cluster is not ready; see its status");
  SHOAL_ASSIGN_OR_RETURN(const Moves moves, Improve(counts_.counts()));
  v1::RebalanceResponse response;
  response.set_epoch(epoch_);
  response.set_moved_layers(moves.layers);
  response.set_moved_experts(moves.experts);
  return response;
}

Deployer Coordinator::MakeDeployer() const {
  std::vector<const Member*> measured = roster_.Sorted();
  std::erase_if(measured, [](const Member* member) { return !member->speed; });
  return {model_, survey_, std::move(measured), deployment_ ? &*deployment_ : nullptr};
}

void Coordinator::Apply(absl::StatusOr<Deployment> next) {
  if (!next.ok()) return Fail(next.status());
  if (deployment_ && next->shape.kv_pages < deployment_->shape.kv_pages) {
    log_.Warning("the KV pool shrinks to ", next->shape.kv_pages * kPageTokens,
                 " tokens until there is room again");
  }
  if (!deployment_) {
    for (const std::string& note : next->notes) log_.Info(note);
  }
  deployment_ = *std::move(next);
  // A worker drops the links of epochs that it has passed, perhaps under an earlier coordinator.
  for (const Member& member : roster_.members())
    epoch_ = std::max(epoch_, member.join.last_epoch());
  log_.Info("plan ", ++epoch_, ": ", deployment_->parts.size(), " of ", roster_.members().size(),
            " workers, a context of ", deployment_->shape.context, " and KV for ",
            deployment_->shape.kv_pages * kPageTokens, " tokens");
  Enter(Phase::kLoading, "");
  ledger_ = {};
  cluster::CoordinatorMessage message;
  *message.mutable_plan() = PlanMessage(model_, *deployment_, epoch_, roster_.members());
  for (Member& member : roster_.members()) {
    member.progress.Clear();
    member.usage.Clear();
    member.planned_bytes = InPlan(member) ? deployment_->PartOf(member)->footprint.total() : 0;
    if (InPlan(member) && deployment_->PartOf(member)->slice.embeds()) first_stage_ = member.line;
    member.line->Send(message);
  }
}

void Coordinator::Recover(const std::string& cause) {
  log_.Info("plan ", epoch_, " failed: ", cause);
  Enter(Phase::kRecovering, cause);
  if (++faults_in_a_row_ < kFaultsBeforeFailing) return;
  // If the cluster has served without some of these workers, they are the likely cause.
  for (const Member& member : roster_.members()) {
    if (fingerprint_.empty() || !InPlan(member) || member.has_served) continue;
    faults_in_a_row_ = 0;
    roster_.Distrust(member);
    Refuse(*member.line, cause);
    return Lose(member, cause);
  }
  if (!fingerprint_.empty() || model_.options.local_workers.empty()) log_.Warning(cause);
  failure_ = absl::UnavailableError(cause);
  scheduler_.EndIf(AllRequests, failure_);
}

void Coordinator::Hear(WorkerLine& line, const cluster::WorkerMessage& message) {
  absl::MutexLock lock(&mutex_);
  Member* member = roster_.Find(line);
  if (member == nullptr || phase_ == Phase::kStopped) return;
  member->last_heard = absl::Now();
  if (message.has_worker_fault()) return OnWorkerFault(*member, message.worker_fault().cause());
  if (message.has_usage()) return OnUsage(*member, message.usage());
  if (message.has_survey() && member->surveyed_since) {
    survey_.Record(*member, message.survey(), roster_.members());
    return ReviewMembers();
  }
  if (!Planned() || !InPlan(*member)) return;
  if (message.has_progress() && message.progress().epoch() == epoch_) {
    OnProgress(*member, message.progress());
  } else if (message.has_result() && message.result().epoch() == epoch_) {
    OnResult(message.result());
  } else if (message.has_link_fault() && message.link_fault().epoch() == epoch_) {
    Recover(absl::StrCat(member->join.name(), ": ", message.link_fault().cause()));
  }
}

void Coordinator::OnWorkerFault(Member& member, const std::string& cause) {
  const std::vector<std::string>& local = model_.options.local_workers;
  if (fingerprint_.empty() && std::count(local.begin(), local.end(), member.join.name()) > 0) {
    failure_ =
        absl::FailedPreconditionError(absl::StrCat("worker ", member.join.name(), ": ", cause));
    return Enter(Phase::kStopped, std::string(failure_.message()));
  }
  roster_.Distrust(member);
  Refuse(*member.line, cause);
  Lose(member, cause);
}

void Coordinator::OnUsage(Member& member, const cluster::UsageReport& usage) {
  for (const auto& layer : usage.expert_counts()) {
    counts_.Add(layer.layer(),
                {layer.counts().data(), layer.counts().data() + layer.counts_size()});
  }
  if (usage.epoch() == epoch_) TimeLedger::Add(member, usage);
}

void Coordinator::OnProgress(Member& member, const cluster::PlanProgress& progress) {
  member.progress = progress;
  last_progress_ = absl::Now();
  if (phase_ != Phase::kLoading || !StillLoading().empty()) return;
  const std::string fingerprint = FingerprintOf(model_, *deployment_, roster_.members());
  const bool fingerprint_unchanged = fingerprint == fingerprint_;
  if (!fingerprint_.empty() && !fingerprint_unchanged) {
    log_.Warning("the weights or the devices changed: ", fingerprint_, " is now ", fingerprint);
    scheduler_.EndIf(AllRequests, absl::UnavailableError("the model's fingerprint changed"));
  }
  fingerprint_ = fingerprint;
  failure_ = absl::OkStatus();
  // Only the workers know whether their KV survived: one that reopens its model starts afresh.
  bool kv_kept = fingerprint_unchanged;
  for (Member& other : roster_.members()) {
    if (!InPlan(other)) continue;
    other.has_served = true;
    if (!deployment_->PartOf(other)->slice.has_stage()) continue;
    const uint64_t generation = other.progress.kv_generation();
    kv_kept &= std::exchange(other.kv_generation, generation) == generation;
  }
  const RunShape& shape = deployment_->shape;
  const Scheduler::Limits limits{shape.kv_pages, shape.step_rows, deployment_->steps_in_flight};
  if (kv_kept) {
    scheduler_.Resume(limits);
  } else {
    scheduler_.Restart(limits);
  }
  log_.Info("serving ", model_.spec.name, " as ", fingerprint_);
  Enter(Phase::kServing, "");
  ReviewMembers();
  SendSteps();
}

std::string Coordinator::StillLoading() const {
  std::vector<std::string> names;
  for (const Member& member : roster_.members()) {
    if (InPlan(member) && !member.progress.ready()) names.push_back(member.join.name());
  }
  return absl::StrJoin(names, ", ");
}

void Coordinator::OnResult(const cluster::StepResult& result) {
  if (const absl::Status status = scheduler_.Complete(result); !status.ok()) {
    return Recover(std::string(status.message()));
  }
  last_progress_ = absl::Now();
  // Recomputing KV is not progress: a fault that always strikes at the same step must not loop.
  for (const cluster::SequenceResult& sequence : result.sequences()) {
    if (!sequence.rows().empty()) faults_in_a_row_ = 0;
  }
  SendSteps();
}

void Coordinator::SendSteps() {
  if (phase_ != Phase::kServing) return;
  const absl::Time now = absl::Now();
  if (scheduler_.steps_in_flight() == 0) last_progress_ = now;
  for (cluster::CoordinatorMessage message; scheduler_.NextStep(*message.mutable_step());) {
    message.mutable_step()->set_epoch(epoch_);
    first_stage_->Send(std::exchange(message, {}));
  }
  ledger_.SetBusy(scheduler_.steps_in_flight() > 0, now);
}

absl::StatusOr<uint64_t> Coordinator::Submit(Request request) {
  absl::MutexLock lock(&mutex_);
  if (phase_ == Phase::kStopped) return absl::UnavailableError(detail_);
  if (scheduler_.waiting() >= kMaxWaiting) {
    return absl::ResourceExhaustedError(absl::StrCat(kMaxWaiting, " requests are already waiting"));
  }
  log_.Info("request ", request.id, " arrived with ", request.prompt.size(), " tokens");
  const uint64_t ticket = scheduler_.Add(std::move(request));
  SendSteps();
  return ticket;
}

void Coordinator::Cancel(uint64_t ticket) {
  absl::MutexLock lock(&mutex_);
  if (const auto last_step = scheduler_.End(ticket, absl::CancelledError("by the client"))) {
    cluster::CoordinatorMessage message;
    message.mutable_cancel()->set_sequence(ticket);
    message.mutable_cancel()->set_last_step(*last_step);
    for (const Member& member : roster_.members()) {
      if (InPlan(member) && deployment_->PartOf(member)->slice.has_stage())
        member.line->Send(message);
    }
  }
  SendSteps();
}

void Coordinator::Tick(absl::Time now) {
  {
    absl::MutexLock lock(&mutex_);
    EnforceDeadlines(now);
    if (phase_ == Phase::kServing) ledger_.SetBusy(scheduler_.steps_in_flight() > 0, absl::Now());
    ledger_.Fade(roster_.members());
  }
  if (now - counts_saved_ < kSavePeriod) return;
  counts_saved_ = now;
  counts_.Save();
}

void Coordinator::EnforceDeadlines(absl::Time now) {
  // Losing one moves those after it.
  for (size_t i = roster_.members().size(); i-- > 0;) {
    const Member& member = roster_.members()[i];
    const bool silent = now - member.last_heard > kSilenceLimit;
    if (!silent && now - member.surveyed_since.value_or(now) <= kStallLimit) continue;
    member.line->HangUp();
    Lose(member, silent ? "silent for " + absl::FormatDuration(kSilenceLimit)
                        : "it never finished measuring");
  }

  const absl::Duration stalled = now - last_progress_;
  if (phase_ == Phase::kRecovering) {
    if (stalled > kRecoveryPause * (1 << std::clamp(faults_in_a_row_ - 1, 0, 5))) Repair();
  } else if (phase_ == Phase::kLoading && stalled > kStallLimit) {
    Recover("loading made no progress on " + StillLoading());
  } else if (phase_ == Phase::kServing && scheduler_.steps_in_flight() > 0 &&
             stalled > kStallLimit) {
    Recover("no step has finished for " + absl::FormatDuration(kStallLimit));
  } else if (phase_ == Phase::kWaiting && stalled > kWaitForWorkers) {
    scheduler_.EndIf(
        [&](const Request& request) { return now - request.arrival > kWaitForWorkers; },
        absl::UnavailableError("the cluster is not ready: " + detail_));
  }
}

void Coordinator::Stop() {
  absl::MutexLock lock(&mutex_);
  Enter(Phase::kStopped, "the coordinator is stopping");
  scheduler_.EndIf(AllRequests, absl::UnavailableError(detail_));
}

Coordinator::Trust Coordinator::trust() const { return {absl::Now()}; }

void Coordinator::CheckSoon() {}

v1::ClusterStatus Coordinator::Status() const {
  const ExpertCounts counts = counts_.counts();
  absl::MutexLock lock(&mutex_);
  v1::ClusterStatus status;
  status.set_ready(phase_ == Phase::kServing);
  status.set_detail(
      ToValidUtf8(phase_ == Phase::kLoading ? "loading on " + StillLoading() : detail_));
  status.set_epoch(epoch_);
  const bool in_force = Planned() || phase_ == Phase::kRecovering;
  StatusReport{roster_, survey_, in_force ? &*deployment_ : nullptr, counts, ledger_.busy_seconds()}
      .WriteTo(status);
  status.set_running_requests(scheduler_.running());
  status.set_waiting_requests(scheduler_.waiting());
  const PagePool& pool = scheduler_.pool();
  status.set_kv_tokens(int64_t{kPageTokens} * pool.size());
  status.set_kv_tokens_used(int64_t{kPageTokens} * (pool.size() - pool.available()));
  status.set_kv_tokens_cached(int64_t{kPageTokens} * pool.cached());
  return status;
}

absl::StatusOr<int> Coordinator::context() const {
  if (model_.options.plan.context) return *model_.options.plan.context;
  absl::MutexLock lock(&mutex_);
  if (deployment_) return deployment_->shape.context;
  return absl::UnavailableError("the cluster is not ready: " + detail_);
}

std::string Coordinator::fingerprint() const {
  absl::MutexLock lock(&mutex_);
  return fingerprint_;
}

absl::Status Coordinator::failure() const {
  absl::MutexLock lock(&mutex_);
  return failure_;
}

}  // namespace shoal
