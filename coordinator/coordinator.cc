#include "coordinator/coordinator.h"

#include <algorithm>
#include <map>
#include <ranges>

#include "absl/synchronization/mutex.h"
#include "absl/time/clock.h"
#include "common/random.h"
#include "common/status_macros.h"
#include "coordinator/api/request_check.h"
#include "coordinator/membership/check_rounds.h"
#include "coordinator/membership/fleet.h"
#include "coordinator/monitoring/events.h"
#include "coordinator/monitoring/load_report.h"
#include "coordinator/monitoring/time_ledger.h"
#include "coordinator/monitoring/work_ledger.h"
#include "coordinator/monitoring/worker_details.h"
#include "coordinator/scheduler/replica_set.h"
#include "coordinator/standby/leader_link.h"
#include "model/memory/tower_footprint.h"
#include "rpc/sampled_tokens.h"

namespace shoal {
namespace {

constexpr int kMaxWaiting = 1024;
constexpr absl::Duration kTickLimit = absl::Seconds(30);
constexpr absl::Duration kPlanningLimit = absl::Minutes(10);
constexpr absl::string_view kStopping = "the coordinator is stopping";
constexpr absl::Duration kRetestLimit = absl::Seconds(25);
// Until then, a request waits for the replica that has its prefix.
constexpr absl::Duration kLongWait = absl::Seconds(1);

bool AllRequests(const Request& /*request*/) { return true; }

SpeculationSettings SpeculationOf(const PlanRequest& request, const Deployment& deployment) {
  if (request.speculate == Speculate::kOff) return {};
  return {deployment.prediction.step_seconds, request.speculate != Speculate::kMtp,
          deployment.shape.drafter != DrafterKind::kNone, request.draft_tokens.value_or(0)};
}

PictureLimits PictureLimitsOf(const ModelSpec& spec, const RunShape& shape) {
  if (!spec.tower) return {};
  return {TowerLimits::Of(*spec.tower, shape.context).output_rows, SweepCostsOf(*spec.tower),
          spec.two_way_tokens() > 0};
}

SchedulerLimits LimitsOf(const ServedModel& model, const Deployment& deployment) {
  const RunShape& shape = deployment.shape;
  return {shape.kv_pages,
          shape.step_rows,
          deployment.steps_in_flight,
          model.options.plan.max_token_gap,
          StatePoolsOf(model.spec, shape),
          deployment.StreamRows(),
          SpeculationOf(model.options.plan, deployment),
          deployment.prediction.micro_batches,
          deployment.prediction.chunk_rows,
          PictureLimitsOf(model.spec, shape)};
}

// So that the coordinator whose request it is sends it again.
absl::Status NotLeading() { return absl::AbortedError("this coordinator no longer leads"); }

bool HasOnlyKnownTokens(const cluster::StepResult& result, int vocab) {
  const auto known = [&](int32_t token) { return token >= 0 && token < vocab; };
  for (const cluster::SequenceResult& sequence : result.sequences()) {
    if (!std::ranges::all_of(sequence.draft(), known)) return false;
    for (const cluster::RowResult& row : sequence.rows()) {
      const auto& others = row.alternative_tokens();
      if (!known(row.token()) || !std::all_of(others.begin(), others.end(), known)) return false;
    }
  }
  return true;
}

}  // namespace

// The fleet calls back only from calls that are made under the lock.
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

  void OnServing(int replica, const Deployment& deployment, bool kv_kept) override {
    mutex.AssertHeld();
    replicas.Serve(replica, LimitsOf(model, deployment), kv_kept);
    std::map<int, const Member*> leaders;  // By first layer.
    for (const Member* member : fleet.MembersOf(replica)) {
      const Slice& slice = deployment.PartOf(*member)->slice;
      if (slice.has_stage() && slice.part.leads()) leaders[slice.first_layer] = member;
    }
    Pipeline& pipeline = pipelines[replica] = {leaders.begin()->second->epoch};
    for (const auto& [layer, member] : leaders) pipeline.stages.push_back(member->line);
    rounds.Abandon();
    PublishReadiness();
  }

  void OnPause(int replica) override {
    mutex.AssertHeld();
    replicas.Pause(replica);
    pipelines.erase(replica);
    rounds.Abandon();
    // The others' next round would vouch for this one's last work too.
    if (replicas.replicas().size() > 1) ++invalidations;
    if (pipelines.empty()) ledger = {};
    PublishReadiness();
  }

  void OnGiveUp(const absl::Status& cause) override {
    mutex.AssertHeld();
    replicas.EndIf(AllRequests, cause);
  }

  void OnDistrust() override {
    mutex.AssertHeld();
    ++invalidations;
    replicas.Distrust();
  }

  void OnUnchecked(int replica) override {
    mutex.AssertHeld();
    ++invalidations;
    if (replicas.replicas().contains(replica)) replicas.scheduler(replica).WithdrawUnvouched();
  }

  void PublishReadiness() ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex) {
    on_readiness(TakeSnapshot()->status.ready());
  }

  void OnUsage(Member& member, const cluster::UsageReport& usage)
      ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex) {
    for (const auto& layer : usage.expert_counts()) {
      counts.Add(layer.layer(),
                 {layer.counts().data(), layer.counts().data() + layer.counts_size()});
    }
    if (usage.epoch() == member.epoch) TimeLedger::Add(member, usage);
    work.Add(member, usage, fleet.deployment());
  }

  void OnResult(Member& sender, const cluster::StepResult& result)
      ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex) {
    const Deployment::Part* part =
        fleet.deployment() != nullptr ? fleet.deployment()->PartOf(sender) : nullptr;
    const auto found = part != nullptr ? pipelines.find(*part->replicas.begin()) : pipelines.end();
    if (found == pipelines.end() || found->second.epoch != result.epoch()) return;
    const int replica = found->first;
    Scheduler& scheduler = replicas.scheduler(replica);
    if (!HasOnlyKnownTokens(result, model.spec.vocab)) {
      return fleet.Quarantine(sender, "sampler: it chose a token outside the vocabulary");
    }
    if (const absl::Status status = scheduler.Complete(result); !status.ok()) {
      return fleet.Recover(replica, std::string(status.message()));
    }
    // The tokens also go back through the stages, but one in the middle may be busy.
    if (found->second.stages.size() > 2 && scheduler.IsAwaited(result.id())) {
      cluster::CoordinatorMessage message;
      *message.mutable_sampled() = SampledTokensOf(result);
      found->second.stages[0]->Send(std::move(message));
    }
    fleet.NoteProgress(replica, std::ranges::any_of(result.sequences(), [](const auto& sequence) {
                         return !sequence.rows().empty();
                       }));
    for (const int end_layer : scheduler.TakePassingNans()) BlameForNan(replica, end_layer);
    if (scheduler.newest_suspicion() != 0) AdvanceRounds(absl::Now());
    SendSteps(replica);
  }

  // Equal inputs must give equal bits, so something in that stage is faulty.
  void BlameForNan(int replica, int end_layer) ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex) {
    if (!pipelines.contains(replica)) return;
    const std::vector<Member*> workers =
        fleet.deployment()->WorkersOfStage(end_layer, fleet.MembersOf(replica));
    const std::string cause = "NaN guard: it gave a NaN that the same inputs did not give again";
    if (workers.size() == 1) return fleet.Quarantine(*workers[0], cause);
    if (workers.empty()) return;
    const std::string blame = absl::StrCat(workers[0]->join.name(), " or a shard of it: ", cause);
    log.Warning("worker ", blame);
    while (!pipelines.empty()) fleet.Recover(pipelines.begin()->first, blame);
    OnDistrust();
  }

  void AdvanceRounds(absl::Time now) ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex) {
    if (pipelines.empty()) return;
    if (const std::optional<uint64_t> stuck = rounds.Overdue(now)) {
      return fleet.Evict(*fleet.roster().Find(*stuck),
                         "it has done no work for " + absl::FormatDuration(CheckRounds::kDeadline));
    }
    const bool suspicious = std::ranges::any_of(pipelines | std::views::keys, [&](int replica) {
      mutex.AssertHeld();
      return replicas.scheduler(replica).newest_suspicion() != 0;
    });
    if (!rounds.Advance(fleet.ServingMembers(), suspicious, now)) return;
    for (const auto& [replica, pipeline] : pipelines) replicas.scheduler(replica).BeginRound();
  }

  // Another coordinator may have begun it, or checked it against another context.
  absl::Status Admit(Request& request) ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex) {
    const RequestProgress& progress = request.progress;
    if (progress.weights != 0 && progress.weights != fleet.weights_digest())
      return absl::UnavailableError("the model's weights changed");
    SHOAL_RETURN_IF_ERROR(FitContext(request, fleet.deployment()->shape.context));
    if (progress.generated.empty() || progress.generated.size() < request.max_tokens)
      return absl::OkStatus();
    return absl::UnavailableError("the cluster's context has become too short for the reply");
  }

  void SendSteps(int replica) ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex) {
    const auto found = pipelines.find(replica);
    if (found == pipelines.end()) return;
    Scheduler& scheduler = replicas.scheduler(replica);
    if (scheduler.steps_in_flight() == 0) fleet.NoteProgress(replica, /*token=*/false);
    for (cluster::CoordinatorMessage message; scheduler.NextStep(*message.mutable_step());) {
      message.mutable_step()->set_epoch(found->second.epoch);
      found->second.stages[0]->Send(std::exchange(message, {}));
    }
    const auto busy = [&](int other) {
      mutex.AssertHeld();
      return replicas.scheduler(other).steps_in_flight() > 0;
    };
    ledger.SetBusy(busy(replica) || std::ranges::any_of(pipelines | std::views::keys, busy),
                   absl::Now());
  }

  // Places the requests that no serving replica has, and sets the replicas that get them going.
  void Dispatch() ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex) {
    const auto planned = [&](int replica) {
      mutex.AssertHeld();
      return fleet.HasReplica(replica);
    };
    const auto admit = [&](Request& request) {
      mutex.AssertHeld();
      return Admit(request);
    };
    for (const int replica : replicas.Dispatch(planned, admit)) SendSteps(replica);
  }

  void SendAllSteps() ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex) {
    Dispatch();
    for (const auto& [replica, pipeline] : pipelines) SendSteps(replica);
  }

  void EnforceDeadlines(absl::Time now) ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex) {
    fleet.Tick(now, [&](int replica) {
      mutex.AssertHeld();
      return replicas.scheduler(replica).steps_in_flight() > 0;
    });
    const absl::Duration patience =
        shutting_down && !leader ? absl::ZeroDuration() : kWaitForWorkers;
    if (fleet.TimeWithoutPlan(now) > patience) {
      replicas.EndIf(
          [&](const Request& request) { return now - request.arrival > patience; },
          absl::UnavailableError(shutting_down ? std::string(kStopping)
                                               : "the cluster is not ready: " + fleet.detail()));
    }
    AdvanceRounds(now);
    replicas.Balance(now - kLongWait);
    SendAllSteps();
    ledger.Fade(fleet.roster().members());
  }

  std::shared_ptr<const Snapshot> TakeSnapshot() ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex) {
    const auto taken = std::make_shared<Snapshot>();
    const ExpertCounts& chosen = taken->expert_counts = counts.counts();
    v1::ClusterStatus& status = taken->status;
    fleet.WriteTo(status, chosen, ledger.busy_seconds());
    WriteLoad(replicas, *taken);
    taken->leads = leading;
    if (!leading) {
      const cluster::LeaderState state = leader->state();
      status.set_ready(state.status().ready());
      status.set_detail(state.status().detail());
    }
    if (shutting_down) {
      status.set_ready(false);
      status.set_detail(std::string(kStopping));
    }
    taken->dropped_log_lines = log.sink().dropped();
    taken->model = model.spec.name;
    taken->fingerprint = fleet.fingerprint();
    taken->loading = fleet.loading();
    taken->expert_imbalance = ImbalanceOf(chosen);
    work.Advance(fleet.roster().members(), fleet.deployment(), ledger.TakeBusySeconds());
    taken->work = work.totals();
    taken->details = DetailsOf(fleet.roster(), fleet.deployment(), ledger.busy_seconds());
    absl::MutexLock lock(&snapshot_mutex);
    if (snapshot) taken->events = EventsUpTo(*taken, *snapshot, absl::Now());
    return snapshot = taken;
  }

  // Lets go of the lock while it plans.
  void RunPlannerJob() ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex) {
    const AsyncPlanner::Job job = fleet.planner().TakeJob();
    planning_since = absl::Now();
    mutex.Unlock();
    absl::StatusOr<Deployment> answer = job.Run(model);
    mutex.Lock();
    planning_since = absl::InfiniteFuture();
    fleet.OnPlanned(job, std::move(answer));
    Dispatch();
  }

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
