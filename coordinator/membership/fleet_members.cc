// Workers join, report and leave.

#include <algorithm>
#include <utility>

#include "absl/time/clock.h"
#include "common/size.h"
#include "common/utf8.h"
#include "coordinator/membership/fleet.h"

namespace shoal {
namespace {

// More than a heartbeat's period.
constexpr absl::Duration kMissedHeartbeat = absl::Seconds(3);

void Refuse(WorkerConnection& line, absl::string_view cause) {
  cluster::CoordinatorMessage message;
  message.set_refusal(std::string(cause));
  line.Send(std::move(message));
}

// So that it remembers if the coordinator restarts.
void TellOfQuarantine(const Member& member) {
  cluster::CoordinatorMessage message;
  message.set_quarantine(*member.quarantine);
  member.line->Send(std::move(message));
}

absl::Status NoSuchWorker(const std::string& name) {
  return absl::NotFoundError(absl::StrCat("no worker is named ", name, "; see the status"));
}

}  // namespace

void Fleet::Join(const cluster::Join& join, WorkerConnection& line) {
  if (stopped()) return line.HangUp();
  const Member* before = roster_.Find(join.previous_incarnation());
  // A host that is reset closes no connection.
  if (const Member* namesake = roster_.Find(join.name());
      namesake != nullptr && absl::Now() - namesake->last_heard > kMissedHeartbeat) {
    before = namesake;
  }
  if (before != nullptr) {
    before->line->HangUp();
    Lose(*before, "it connected again");
  }
  if (const absl::Status added = roster_.Add(join, line, absl::Now()); !added.ok()) {
    log_.Warning("refused worker ", join.name(), ": ", added.message());
    return Refuse(line, added.message());
  }
  const Member& member = roster_.members().back();
  log_.Info("worker ", join.name(), " joined from ", join.address(),
            member.quarantine ? ", and stays quarantined" : "");
  line.Send({});
  if (member.quarantine) {
    TellOfQuarantine(member);
  } else if (deployment_) {
    // A spare must prove itself now, not when it is needed.
    cluster::CoordinatorMessage trial;
    *trial.mutable_plan() = PlanMessage(model_, *deployment_, epoch_, {});
    trial.mutable_plan()->set_preload(true);
    line.Send(std::move(trial));
  }

  ReviewMembers();
}

void Fleet::Leave(WorkerConnection& line) {
  if (const Member* member = roster_.Find(line)) Lose(*member, "its connection closed");
}

std::string Fleet::ActivityOf(const Member& member) const {
  if (member.quarantine) return "quarantined";
  if (!member.speed) return member.surveyed_since ? "measuring" : "waiting to be measured";
  if (handover_ && handover_->next.PartOf(member) != nullptr && !InPlan(member)) {
    return "loading for a hand-over";
  }
  if (InPlan(member) && IsServing(*deployment_->PartOf(member))) return "serving";
  if (!HasPlan()) return phase_ == Phase::kRecovering ? "recovering" : "waiting for a plan";
  if (!InPlan(member)) return "a spare";
  return absl::StrCat("loading, at ", FormatSize(member.progress.loaded_bytes()), " of ",
                      FormatSize(deployment_->PartOf(member)->footprint.weights));
}

void Fleet::Lose(const Member& member, const std::string& cause) {
  if (!stopped()) {
    if (member.leaving && !InPlan(member)) {
      log_.Info("worker ", member.join.name(), " has left");
    } else {
      log_.Warning("lost worker ", member.join.name(), ": ", cause, " (while ", ActivityOf(member),
                   ")");
    }
    if (InPlan(member)) Enter(Phase::kWaiting, "");
    if (HaltReplicasOf(member)) ++failovers_;
  }
  if (handover_ && handover_->next.PartOf(member) != nullptr) handover_.reset();
  roster_.Remove(member, cause);
  ReviewMembers();
}

void Fleet::Evict(const Member& member, const std::string& cause) {
  roster_.Distrust(member);
  Refuse(*member.line, cause);
  Lose(member, cause);
}

void Fleet::HandleMessage(Member& member, const cluster::WorkerMessage& message) {
  if (message.has_leaving()) {
    member.leaving = true;
    log_.Info("worker ", member.join.name(), " is leaving");
    return ReviewMembers();
  }
  if (stopped()) return;
  if (message.has_worker_fault()) {
    OnWorkerFault(member, message.worker_fault().cause());
  } else if (message.has_integrity_fault()) {
    Quarantine(member, message.integrity_fault().cause());
  } else if (message.has_passed_round() && message.passed_round() == 0 && member.retesting) {
    log_.Info("worker ", member.join.name(), " has passed its test, and is readmitted");
    roster_.Readmit(member.join.name());
    ReviewMembers();
  } else if (message.has_survey() && member.surveyed_since) {
    survey_.Record(member, message.survey(), roster_.members());
    ReviewMembers();
  } else if (message.has_progress()) {
    OnProgress(member, message.progress());
  } else if (handover_ && message.link_fault().epoch() == handover_->epoch) {
    Apply(std::move(handover_->next));
  } else if (message.has_link_fault()) {
    OnLinkFault(member, message.link_fault());
  }
}

void Fleet::OnWorkerFault(Member& member, const std::string& cause) {
  const std::vector<std::string>& local = model_.options.local_workers;
  if (StartingLocally() && std::count(local.begin(), local.end(), member.join.name()) > 0) {
    failure_ =
        absl::FailedPreconditionError(absl::StrCat("worker ", member.join.name(), ": ", cause));
    Enter(Phase::kStopped, std::string(failure_.message()));
    return HaltAll();
  }
  Evict(member, cause);
}

void Fleet::Quarantine(Member& member, const std::string& cause) {
  const bool known = member.quarantine && !member.retesting;
  roster_.Quarantine(member, ToValidUtf8(cause));
  if (known) return;
  TellOfQuarantine(member);

  ++quarantines_;
  log_.Warning("quarantined worker ", member.join.name(), " (device ", member.join.device_uuid(),
               "): ", cause);
  if (InPlan(member)) Enter(Phase::kWaiting, "");
  if (HaltReplicasOf(member)) ++failovers_;
  if (handover_ && handover_->next.PartOf(member) != nullptr) handover_.reset();
  member.has_served = false;
  if (history_.HasServed(member.join.device_uuid())) {
    // Steps that are in flight must not be heard, even if the plan no longer has this worker.
    if (HasPlan()) Enter(Phase::kWaiting, "");
    HaltAll();
    listener_.OnDistrust();
  }
  ReviewMembers();
}

absl::Status Fleet::Unquarantine(const std::string& name) {
  Member* member = roster_.Find(name);
  if (member == nullptr) return roster_.Readmit(name) ? absl::OkStatus() : NoSuchWorker(name);
  if (!member->quarantine) return absl::FailedPreconditionError(name + " is not quarantined");
  member->retesting = true;
  cluster::CoordinatorMessage message;
  message.mutable_check()->set_afresh(true);
  member->line->Send(std::move(message));
  return absl::OkStatus();
}

std::optional<absl::Status> Fleet::Drain(const std::string& name, bool undo) {
  Member* member = roster_.Find(name);
  if (member == nullptr) return NoSuchWorker(name);
  if (stopped()) return absl::UnavailableError(detail_);
  if (std::exchange(member->drained, !undo) == undo)
    log_.Info("worker ", name, undo ? " is no longer drained" : " is asked to drain");
  if (undo) {
    member->considered = false;
    handover_.reset();
    ReviewMembers();
    return absl::OkStatus();
  }
  std::optional<absl::Status> replaced = ReplaceWithdrawn();
  if (!replaced || replaced->ok()) return replaced;
  member->drained = false;
  ReviewMembers();  // Another's hand-over may have been given up for this one.

  return absl::FailedPreconditionError(
      absl::StrCat("the other workers cannot take over from ", name, ": ", replaced->message()));
}

}  // namespace shoal
