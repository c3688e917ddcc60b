#include "coordinator/coordinator.h"

#include "absl/synchronization/mutex.h"
#include "absl/time/clock.h"
#include "common/status_macros.h"
#include "coordinator/coordinator_state.h"

namespace shoal {
namespace {

constexpr int kMaxWaiting = 1024;
constexpr absl::Duration kTickLimit = absl::Seconds(30);
constexpr absl::Duration kRetestLimit = absl::Seconds(25);

// So that the coordinator whose request it is sends it again.
absl::Status NotLeading() { return absl::AbortedError("this coordinator no longer leads"); }

}  // namespace

Coordinator::Coordinator(const ServedModel& model, const Logger& log,
                         std::function<void(bool)> on_readiness)
    : state_(std::make_unique<State>(model, log, std::move(on_readiness))) {
  absl::MutexLock lock(&state_->mutex);
  state_->TakeSnapshot();
}

Coordinator::~Coordinator() = default;

void Coordinator::StandBy(const std::string& own_address, uint64_t model_digest,
                          const Credentials& credentials) {
  absl::MutexLock lock(&state_->mutex);
  state_->leader.emplace(own_address, model_digest, credentials, state_->log);
  state_->leading = false;
}

void Coordinator::Lead() {
  State& state = *state_;
  absl::MutexLock lock(&state.mutex);
  if (state.fleet.stopped() || std::exchange(state.leading, true)) return;
  state.log.Info("this coordinator now leads");
  state.fleet.Reset();
  for (auto& [ticket, request] : state.leader->TakeAll())
    state.replicas.Add(ticket, std::move(request));
  state.PublishReadiness();
}

void Coordinator::Follow(const std::string& leader) {
  State& state = *state_;
  absl::MutexLock lock(&state.mutex);
  if (state.fleet.stopped() || !state.leader) return;
  state.log.Info(leader.empty() ? "no coordinator leads" : "standing by for " + leader);
  state.leader->SetLeader(leader);
  if (!std::exchange(state.leading, false)) return;
  state.fleet.Reset();
  ++state.invalidations;
  state.replicas.EndIf([](const Request& request) { return request.relayed; }, NotLeading());
  state.replicas.EndIf([](const Request& request) { return request.background; },
                       absl::UnavailableError(NotLeading().message()));
  for (auto& [ticket, request] : state.replicas.TakeAll()) {
    if (!request.progress.digests.empty() && request.progress.weights == 0)
      request.progress.weights = state.fleet.weights_digest();
    state.leader->Submit(ticket, std::move(request));
  }
  state.Dispatch();
}

bool Coordinator::leading() const {
  absl::MutexLock lock(&state_->mutex);
  return state_->leading;
}

std::string Coordinator::leader() const {
  absl::MutexLock lock(&state_->mutex);
  return state_->leading ? "" : state_->leader->leader();
}

void Coordinator::Join(const cluster::Join& join, WorkerConnection& line) {
  absl::MutexLock lock(&state_->mutex);
  if (!state_->leading) {
    cluster::CoordinatorMessage message;
    message.set_leader(state_->leader->leader());
    return line.Send(std::move(message));
  }
  state_->fleet.Join(join, line);
  state_->Dispatch();
}

void Coordinator::Leave(WorkerConnection& line) {
  absl::MutexLock lock(&state_->mutex);
  state_->fleet.Leave(line);
  state_->Dispatch();
}

void Coordinator::HandleMessage(WorkerConnection& line, const cluster::WorkerMessage& message,
                                absl::Time now) {
  State& state = *state_;
  absl::MutexLock lock(&state.mutex);
  Member* member = state.fleet.roster().Find(line);
  if (member == nullptr) return;
  member->last_heard = now;
  if (message.has_usage()) return state.OnUsage(*member, message.usage());
  if (message.has_result()) {
    state.OnResult(*member, message.result());
    return state.Dispatch();
  }
  if (message.passed_round() == 0) {
    state.fleet.HandleMessage(*member, message);
    if (message.kind_case() != cluster::WorkerMessage::KIND_NOT_SET) state.SendAllSteps();
  } else if (state.rounds.Pass(*member, message.passed_round())) {
    for (const auto& [replica, pipeline] : state.pipelines)
      state.replicas.scheduler(replica).PassRound();
    state.SendAllSteps();
  }
}

absl::StatusOr<uint64_t> Coordinator::Submit(Request request) {
  State& state = *state_;
  absl::MutexLock lock(&state.mutex);
  if (request.relayed && (!state.leading || state.fleet.stopped())) return NotLeading();
  if (state.fleet.stopped()) return absl::UnavailableError(state.fleet.detail());
  if (state.shutting_down && !request.relayed) return absl::UnavailableError(kStopping);
  if (request.background && !state.leading) return absl::UnavailableError(NotLeading().message());
  if (!request.background && !request.progress.started &&
      state.replicas.waiting_interactive() >= kMaxWaiting) {
    return absl::ResourceExhaustedError(absl::StrCat(kMaxWaiting, " requests are already waiting"));
  }
  state.log.Info("request ", request.id, " arrived with ", request.prompt.size(), " tokens",
                 request.key_name.empty() ? "" : " from key ", request.key_name);
  const uint64_t ticket = state.replicas.NewTicket(request);
  state.leading ? state.replicas.Add(ticket, std::move(request))
                : state.leader->Submit(ticket, std::move(request));
  state.Dispatch();
  return ticket;
}

void Coordinator::SetMask(uint64_t ticket, MaskAnswer answer) {
  State& state = *state_;
  absl::MutexLock lock(&state.mutex);
  if (!state.leading) return state.leader->SetMask(ticket, answer);
  const std::optional<int> replica = state.replicas.Find(ticket);
  if (!replica) return;
  std::optional<cluster::TokenMask> awaited =
      state.replicas.scheduler(*replica).SetMask(ticket, std::move(answer));
  if (awaited && state.pipelines.contains(*replica)) {
    cluster::CoordinatorMessage message;
    *message.mutable_mask() = *std::move(awaited);
    state.pipelines[*replica].stages.back()->Send(std::move(message));
  }
  state.SendSteps(*replica);
}

void Coordinator::Cancel(uint64_t ticket, const absl::Status& why) {
  State& state = *state_;
  absl::MutexLock lock(&state.mutex);
  if (!state.leading) return state.leader->End(ticket, why);
  const std::optional<int> replica = state.replicas.Find(ticket);
  if (!replica) return state.replicas.EndUnplaced(ticket, why);
  const std::optional<uint64_t> last_step = state.replicas.scheduler(*replica).End(ticket, why);
  if (last_step && state.pipelines.contains(*replica)) {
    cluster::CoordinatorMessage message;
    message.mutable_cancel()->set_sequence(ticket);
    message.mutable_cancel()->set_last_step(*last_step);
    for (WorkerConnection* stage : state.pipelines[*replica].stages) stage->Send(message);
  }
  state.SendSteps(*replica);
}

absl::StatusOr<v1::RebalanceResponse> Coordinator::Rebalance() {
  absl::MutexLock lock(&state_->mutex);
  Fleet& fleet = state_->fleet;
  SHOAL_ASSIGN_OR_RETURN(const Moves moves, state_->AwaitPlanner([&] {
    state_->mutex.AssertHeld();
    return fleet.Rebalance();
  }));
  v1::RebalanceResponse response;
  response.set_epoch(fleet.epoch());
  response.set_moved_layers(moves.layers);
  response.set_moved_experts(moves.experts);
  return response;
}

absl::Status Coordinator::Drain(const v1::DrainRequest& request) {
  absl::MutexLock lock(&state_->mutex);
  Fleet& fleet = state_->fleet;
  return state_->AwaitPlanner([&] {
    state_->mutex.AssertHeld();
    return fleet.Drain(request.worker(), request.undo());
  });
}

absl::Status Coordinator::Unquarantine(const std::string& worker) {
  State& state = *state_;
  absl::MutexLock lock(&state.mutex);
  SHOAL_RETURN_IF_ERROR(state.fleet.Unquarantine(worker));
  Fleet& fleet = state.fleet;
  if (fleet.roster().Find(worker) == nullptr) return absl::OkStatus();
  const auto decided = [&]() ABSL_SHARED_LOCKS_REQUIRED(state.mutex) {
    const Member* member = fleet.roster().Find(worker);
    return member == nullptr || !member->retesting || fleet.stopped();
  };
  state.mutex.AwaitWithTimeout(absl::Condition(&decided), kRetestLimit);
  const Member* member = fleet.roster().Find(worker);
  if (member == nullptr || member->retesting) {
    return absl::UnavailableError(absl::StrCat("worker ", worker, " did not finish its test"));
  }
  if (!member->quarantine) return absl::OkStatus();
  return absl::DataLossError(
      absl::StrCat("worker ", worker, " failed again: ", *member->quarantine));
}

void Coordinator::Tick(absl::Time now) {
  State& state = *state_;
  absl::MutexLock lock(&state.mutex);
  state.leading ? state.EnforceDeadlines(now) : state.leader->Expire(now, kWaitForWorkers);
  state.PublishReadiness();
  absl::MutexLock snapshot_lock(&state.snapshot_mutex);
  state.last_tick = now;
  state.planner_stuck = now - state.planning_since > kPlanningLimit;
}

bool Coordinator::RunPlanner(absl::Duration wait) {
  absl::MutexLock lock(&state_->mutex);
  const AsyncPlanner& planner = state_->fleet.planner();
  if (!state_->mutex.AwaitWithTimeout(absl::Condition(&planner, &AsyncPlanner::has_job), wait)) {
    return false;
  }
  state_->RunPlannerJob();
  return true;
}

void Coordinator::SaveExpertCounts() { state_->counts.Save(); }

absl::Status Coordinator::Liveness(absl::Time now) const {
  absl::MutexLock lock(&state_->snapshot_mutex);
  if (now - state_->last_tick > kTickLimit) {
    return absl::InternalError("the scheduler has not run for " + absl::FormatDuration(kTickLimit));
  }
  if (!state_->planner_stuck) return absl::OkStatus();
  return absl::InternalError("the planner has not answered for " +
                             absl::FormatDuration(kPlanningLimit));
}

void Coordinator::BeginShutdown() {
  State& state = *state_;
  absl::MutexLock lock(&state.mutex);
  state.shutting_down = true;
  state.fleet.KeepLeavers();
  state.PublishReadiness();
  state.replicas.EndIf([](const Request& request) { return request.background; },
                       absl::UnavailableError(kStopping));
  state.SendAllSteps();
}

int Coordinator::open_requests() const {
  absl::MutexLock lock(&state_->mutex);
  return state_->leading ? state_->replicas.Sum(&Scheduler::running) + state_->replicas.waiting()
                         : state_->leader->open_requests();
}

void Coordinator::Stop() {
  absl::MutexLock lock(&state_->mutex);
  state_->fleet.Stop();
  const absl::Status why = absl::UnavailableError(state_->fleet.detail());
  state_->replicas.EndIf([](const Request& request) { return request.relayed; }, NotLeading());
  state_->replicas.EndIf(AllRequests, why);
  if (state_->leader) state_->leader->EndAll(why);
}

Coordinator::Trust Coordinator::trust() const {
  absl::MutexLock lock(&state_->mutex);
  return {state_->rounds.vouched_until(), state_->invalidations};
}

void Coordinator::CheckSoon() {
  absl::MutexLock lock(&state_->mutex);
  state_->rounds.Hurry();
  state_->AdvanceRounds(absl::Now());
}

v1::ClusterStatus Coordinator::Status() const {
  absl::MutexLock lock(&state_->mutex);
  return state_->leading || state_->shutting_down ? state_->TakeSnapshot()->status
                                                  : state_->leader->state().status();
}

std::shared_ptr<const Snapshot> Coordinator::LatestSnapshot() const {
  State& state = *state_;
  if (state.mutex.TryLock()) {
    state.TakeSnapshot();
    state.mutex.Unlock();
  }
  absl::MutexLock lock(&state.snapshot_mutex);
  return state.snapshot;
}

absl::StatusOr<int> Coordinator::context() const {
  if (const std::optional<int> context = state_->model.options.plan.context) return *context;
  absl::MutexLock lock(&state_->mutex);
  if (const Deployment* deployment = state_->fleet.deployment()) return deployment->shape.context;
  if (state_->leader) {
    const cluster::LeaderState state = state_->leader->state();
    if (state.context() > 0) return state.context();
    if (!state_->leading)
      return absl::UnavailableError("the cluster is not ready: " + state.status().detail());
  }
  return absl::UnavailableError("the cluster is not ready: " + state_->fleet.detail());
}

std::string Coordinator::fingerprint() const {
  absl::MutexLock lock(&state_->mutex);
  std::string own = state_->fleet.fingerprint();
  if (!state_->leader || (state_->leading && !own.empty())) return own;
  // In a handover, the last one known.
  const std::string leaders = state_->leader->state().fingerprint();
  return leaders.empty() ? own : leaders;
}

uint64_t Coordinator::weights_digest() const {
  absl::MutexLock lock(&state_->mutex);
  return state_->fleet.weights_digest();
}

absl::Status Coordinator::failure() const {
  absl::MutexLock lock(&state_->mutex);
  return state_->fleet.failure();
}

}  // namespace shoal
