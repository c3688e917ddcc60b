#include "coordinator/monitoring/events.h"

#include <algorithm>
#include <string>
#include <utility>

#include "absl/strings/str_cat.h"

namespace shoal {
namespace {

// A blank one if none matches.
template <typename Message, typename Predicate>
const Message& FindOrBlank(const google::protobuf::RepeatedPtrField<Message>& all,
                           Predicate matches) {
  const auto found = std::find_if(all.begin(), all.end(), matches);
  return found == all.end() ? Message::default_instance() : *found;
}

const v1::WorkerStatus& WorkerNamed(const Snapshot& snapshot, const std::string& name) {
  return FindOrBlank(snapshot.status.workers(),
                     [&](const v1::WorkerStatus& worker) { return worker.name() == name; });
}

uint64_t IncarnationOf(const Snapshot& snapshot, const std::string& name) {
  const auto found = snapshot.details.find(name);
  return found == snapshot.details.end() ? 0 : found->second.incarnation;
}

std::string WithCause(const std::string& text, const std::string& cause) {
  return cause.empty() ? text : absl::StrCat(text, ": ", cause);
}

struct Comparison {
  void Note(std::string text) { events.push_back({time, /*fault=*/false, std::move(text)}); }
  void Fault(std::string text) { events.push_back({time, /*fault=*/true, std::move(text)}); }

  void CompareWorker(const v1::WorkerStatus& worker) {
    const std::string& name = worker.name();
    const v1::WorkerStatus& was = WorkerNamed(before, name);
    const bool changed = worker.state() != was.state();
    if (worker.state() == "lost") {
      const auto detail = now.details.find(name);
      if (changed && detail != now.details.end())
        Fault(WithCause(name + " is lost", detail->second.lost_cause));
    } else if (worker.state() == "quarantined") {
      if (changed) Fault(WithCause(name + " is quarantined", worker.quarantine_cause()));
    } else if (was.state() == "quarantined") {
      Note(name + " is readmitted");
    } else if (IncarnationOf(now, name) != IncarnationOf(before, name)) {
      Note(absl::StrCat(name, was.name().empty() ? " joined" : " joined again", " from ",
                        worker.address()));
    } else if (worker.drained() != was.drained()) {
      Note(name + (worker.drained() ? " is drained" : " is no longer drained"));
    }
  }

  void CompareWorkers() {
    for (const v1::WorkerStatus& worker : now.status.workers()) CompareWorker(worker);
    for (const v1::WorkerStatus& was : before.status.workers()) {
      if (was.state() != "lost" && WorkerNamed(now, was.name()).name().empty())
        Note(was.name() + " has left");
    }
  }

  void CompareLinks() {
    for (const v1::LinkFault& link : now.status.link_faults()) {
      const v1::LinkFault& was = FindOrBlank(before.status.link_faults(), [&](const auto& other) {
        return other.from() == link.from() && other.to() == link.to();
      });
      const std::string name = absl::StrCat("The link from ", link.from(), " to ", link.to());
      if (link.damaged_frames() > was.damaged_frames()) Fault(name + " damaged a frame");
      if (link.failed_connections() > was.failed_connections()) Fault(name + " failed");
    }
  }

  void CompareReadiness() {
    const v1::ClusterStatus& status = now.status;
    if (!status.ready()) {
      if (!before.status.ready()) return;
      const bool planned = now.loading && status.failovers() == before.status.failovers();
      if (planned) return Note("Serving pauses for a new plan");
      Fault(WithCause("Serving has stopped", status.detail()));
      return;
    }
    if (!before.status.ready() || status.epoch() != before.status.epoch())
      Note(now.leads ? absl::StrCat("Serving under plan ", status.epoch()) : "Serving");
    for (const v1::ReplicaStatus& was : before.status.replicas()) {
      const v1::ReplicaStatus& replica =
          FindOrBlank(status.replicas(), [&](const auto& other) { return other.id() == was.id(); });
      if (was.ready() && !replica.ready())
        Fault(absl::StrCat("Replica ", was.id(), " has stopped, and the others go on"));
    }
  }

  const Snapshot& now;
  const Snapshot& before;
  absl::Time time;
  std::vector<ClusterEvent> events;
};

}  // namespace

std::vector<ClusterEvent> EventsUpTo(const Snapshot& now, const Snapshot& before, absl::Time time) {
  Comparison comparison{now, before, time, before.events};
  comparison.CompareWorkers();
  comparison.CompareLinks();
  comparison.CompareReadiness();
  std::vector<ClusterEvent> events = std::move(comparison.events);
  if (events.size() > kMostEvents) events.erase(events.begin(), events.end() - kMostEvents);
  return events;
}

}  // namespace shoal
