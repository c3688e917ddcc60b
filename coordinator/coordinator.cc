#include "coordinator/coordinator.h"

#include <algorithm>

#include "absl/strings/str_join.h"
#include "absl/time/clock.h"
#include "common/random.h"
#include "common/utf8.h"

namespace shoal {
namespace {

constexpr int kMaxWaiting = 1024;
constexpr absl::Duration kSilenceLimit = absl::Seconds(9);
// For a load, or a step, that makes no progress although its workers are alive.
constexpr absl::Duration kStallLimit = absl::Minutes(10);
constexpr absl::Duration kWaitForWorkers = absl::Seconds(30);
// A broken link usually means a dead worker. The pause lets that news arrive first.
constexpr absl::Duration kRecoveryPause = absl::Milliseconds(250);
constexpr int kFaultsBeforeFailing = 3;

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
      scheduler_(RandomId()),
      last_progress_(absl::Now()) {
  Replan();
}

void Coordinator::Enter(Phase phase, std::string detail) {
  const bool was_ready = phase_ == Phase::kServing;
  if (phase != phase_) last_progress_ = absl::Now();
  phase_ = phase;
  detail_ = std::move(detail);
  if (was_ready != (phase == Phase::kServing)) on_readiness_(!was_ready);
}

void Coordinator::Join(const cluster::Join& join, WorkerLine& line) {
  absl::MutexLock lock(&mutex_);
  if (phase_ == Phase::kStopped) return line.HangUp();
  std::vector<Member>& members = roster_.members();
  const auto same = std::find_if(members.begin(), members.end(), [&](const Member& member) {
    return member.join.incarnation() == join.incarnation();
  });
  if (same != members.end()) {
    same->line->HangUp();
    Lose(*same, "it connected again");
  }
  if (const absl::Status added = roster_.Add(join, line, absl::Now()); !added.ok()) {
    log_.Warning("refused worker ", join.name(), ": ", added.message());
    return Refuse(line, added.message());
  }
  log_.Info("worker ", join.name(), " joined from ", join.address());
  line.Send({});
  // A worker drops the links of epochs that it has passed, so it needs a plan that is newer.
  const bool ahead = join.last_epoch() > epoch_;
  epoch_ = std::max(epoch_, join.last_epoch());
  if (Planned() && !ahead && deployment_->split.workers() >= full_strength_) {
    SendPlan(*roster_.Find(line));
  } else {
    Replan();
  }
}

void Coordinator::Leave(WorkerLine& line) {
  absl::MutexLock lock(&mutex_);
  if (const Member* member = roster_.Find(line)) Lose(*member, "its connection closed");
}

void Coordinator::Lose(const Member& member, const std::string& cause) {
  const bool needed = member.slice.has_value() || !Planned();
  if (phase_ != Phase::kStopped) log_.Warning("lost worker ", member.join.name(), ": ", cause);
  roster_.Remove(member);
  if (needed) Replan();
}

void Coordinator::Replan() {
  if (phase_ == Phase::kStopped) return;
  std::vector<Member>& members = roster_.members();
  const ServingOptions& options = model_.options;
  const int least =
      deployment_ ? 1 : std::max(options.min_workers, options.split.value_or(Split{}).workers());
  if (members.size() < least) {
    return Enter(Phase::kWaiting, absl::StrCat("waiting for workers: ", members.size(), " of ",
                                               least, " have joined"));
  }
  if (!deployment_) roster_.Sort();
  absl::StatusOr<Deployment> next = Deploy(
      model_, deployment_ ? std::optional(deployment_->shape) : std::nullopt, ++epoch_, members);
  if (!next.ok()) {
    failure_ = next.status();
    log_.Info(failure_.message());
    return Enter(Phase::kWaiting, std::string(failure_.message()));
  }
  deployment_ = *std::move(next);
  const Split& split = deployment_->split;
  if (split.workers() < full_strength_) {
    log_.Warning("going on with ", split.workers(), " of ", full_strength_, " workers");
  }
  full_strength_ = std::max(full_strength_, split.workers());
  log_.Info("plan ", epoch_, ": ", split.stages, " stages x ", split.shards,
            " expert shards, a context of ", deployment_->shape.context, " and KV for ",
            deployment_->shape.kv_pages * kPageTokens, " tokens");
  scheduler_.Restart(deployment_->limits);
  Enter(Phase::kLoading, "");
  for (const Member& member : members) SendPlan(member);
}

void Coordinator::SendPlan(const Member& member) {
  cluster::CoordinatorMessage message;
  *message.mutable_plan() = deployment_->plan;
  member.line->Send(std::move(message));
}

void Coordinator::Recover(const std::string& cause) {
  log_.Info("plan ", epoch_, " failed: ", cause);
  if (++faults_in_a_row_ >= kFaultsBeforeFailing) {
    log_.Warning(cause);
    failure_ = absl::UnavailableError(cause);
    scheduler_.EndIf(AllRequests, failure_);
  }
  Enter(Phase::kRecovering, cause);
}

void Coordinator::Hear(WorkerLine& line, const cluster::WorkerMessage& message) {
  absl::MutexLock lock(&mutex_);
  Member* member = roster_.Find(line);
  if (member == nullptr) return;
  member->last_heard = absl::Now();
  if (message.has_worker_fault()) {
    const std::string& cause = message.worker_fault().cause();
    failure_ = absl::FailedPreconditionError(absl::StrCat(member->join.name(), ": ", cause));
    Refuse(line, cause);
    return Lose(*member, cause);
  }
  if (!Planned() || !member->slice) return;
  if (message.has_progress() && message.progress().epoch() == epoch_) {
    OnProgress(*member, message.progress());
  } else if (message.has_result() && message.result().epoch() == epoch_) {
    OnResult(message.result());
  } else if (message.has_link_fault() && message.link_fault().epoch() == epoch_) {
    Recover(absl::StrCat(member->join.name(), ": ", message.link_fault().cause()));
  }
}

void Coordinator::OnProgress(Member& member, const cluster::PlanProgress& progress) {
  member.progress = progress;
  last_progress_ = absl::Now();
  if (phase_ != Phase::kLoading || !StillLoading().empty()) return;
  const std::string fingerprint = FingerprintOf(model_, roster_.members());
  if (!fingerprint_.empty() && fingerprint != fingerprint_) {
    log_.Warning("the weights or the devices changed: ", fingerprint_, " is now ", fingerprint);
    scheduler_.EndIf(AllRequests, absl::UnavailableError("the model's fingerprint changed"));
  }
  fingerprint_ = fingerprint;
  failure_ = absl::OkStatus();
  log_.Info("serving ", model_.spec.name, " as ", fingerprint_);
  Enter(Phase::kServing, "");
  SendSteps();
}

std::string Coordinator::StillLoading() const {
  std::vector<std::string> names;
  for (const Member& member : roster_.members()) {
    if (member.slice && !member.progress.ready()) names.push_back(member.join.name());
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
  if (scheduler_.steps_in_flight() == 0) last_progress_ = absl::Now();
  for (cluster::CoordinatorMessage message; scheduler_.NextStep(*message.mutable_step());) {
    message.mutable_step()->set_epoch(epoch_);
    roster_.members().front().line->Send(std::exchange(message, {}));
  }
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
      if (member.slice && member.slice->has_stage()) member.line->Send(message);
    }
  }
  SendSteps();
}

void Coordinator::Tick(absl::Time now) {
  absl::MutexLock lock(&mutex_);
  std::vector<WorkerLine*> silent;
  for (const Member& member : roster_.members()) {
    if (now - member.last_heard > kSilenceLimit) silent.push_back(member.line);
  }
  for (WorkerLine* line : silent) {
    line->HangUp();
    Lose(*roster_.Find(*line), "silent for " + absl::FormatDuration(kSilenceLimit));
  }

  const absl::Duration stalled = now - last_progress_;
  if (phase_ == Phase::kRecovering &&
      stalled > kRecoveryPause * (1 << std::min(faults_in_a_row_ - 1, 5))) {
    Replan();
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

v1::ClusterStatus Coordinator::Status() const {
  absl::MutexLock lock(&mutex_);
  v1::ClusterStatus status;
  status.set_ready(phase_ == Phase::kServing);
  status.set_detail(
      ToValidUtf8(phase_ == Phase::kLoading ? "loading on " + StillLoading() : detail_));
  status.set_epoch(epoch_);
  roster_.Describe(status.ready(), status);
  status.set_running_requests(scheduler_.running());
  status.set_waiting_requests(scheduler_.waiting());
  const PagePool& pool = scheduler_.pool();
  status.set_kv_tokens(int64_t{kPageTokens} * pool.size());
  status.set_kv_tokens_used(int64_t{kPageTokens} * (pool.size() - pool.available()));
  status.set_kv_tokens_cached(int64_t{kPageTokens} * pool.cached());
  return status;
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
