#include "coordinator/roster.h"

#include <algorithm>
#include <map>

#include "absl/strings/str_format.h"

namespace shoal {
namespace {

constexpr size_t kLostShown = 16;
constexpr int kMaxThreads = 4096;

v1::WorkerStatus& AddWorker(const cluster::Join& join, const char* state,
                            v1::ClusterStatus& status) {
  v1::WorkerStatus& worker = *status.add_workers();
  worker.set_name(join.name());
  worker.set_state(state);
  worker.set_pid(join.pid());
  worker.set_address(join.address());
  worker.set_device(join.device());
  worker.set_kernels(join.kernels());
  worker.set_threads(join.threads());
  return worker;
}

}  // namespace

absl::Status Roster::Add(const cluster::Join& join, WorkerLine& line, absl::Time now) {
  if (join.protocol() != cluster::PROTOCOL_VERSION) {
    return absl::FailedPreconditionError(
        absl::StrFormat("the worker speaks protocol %d and the coordinator %d", join.protocol(),
                        cluster::PROTOCOL_VERSION));
  }
  if (join.name().empty() || join.threads() < 1 || join.threads() > kMaxThreads) {
    return absl::InvalidArgumentError("the worker has no name, or an impossible thread count");
  }
  for (const Member& member : members_) {
    if (member.join.name() == join.name()) {
      return absl::AlreadyExistsError(absl::StrFormat(
          "a worker named %s is already a member (pid %d at %s); choose another --name",
          join.name(), member.join.pid(), member.join.address()));
    }
  }
  std::erase_if(lost_, [&](const cluster::Join& lost) { return lost.name() == join.name(); });
  size_t place = members_.size();
  if (!vacancies_.empty()) {
    place = std::min(place, vacancies_.back());
    vacancies_.pop_back();
  }
  members_.insert(members_.begin() + place, {join, &line, now});
  return absl::OkStatus();
}

Member* Roster::Find(const WorkerLine& line) {
  const auto found = std::find_if(members_.begin(), members_.end(),
                                  [&](const Member& member) { return member.line == &line; });
  return found == members_.end() ? nullptr : &*found;
}

void Roster::Remove(const Member& member) {
  lost_.push_back(member.join);
  if (lost_.size() > kLostShown) lost_.pop_front();
  const size_t place = &member - members_.data();
  if (member.slice && !members_.back().slice) {
    members_[place] = std::move(members_.back());
    members_.pop_back();
    return;
  }
  if (member.slice) vacancies_.push_back(place);
  members_.erase(members_.begin() + place);
}

void Roster::Sort() {
  // A host's id is random, so hosts go in the order of their first workers' names.
  const auto name_key = [](const std::string& name) { return std::pair(name.size(), name); };
  std::map<std::string, std::pair<size_t, std::string>> first_on_host;
  for (const Member& member : members_) {
    auto& first =
        first_on_host.try_emplace(member.join.host(), name_key(member.join.name())).first->second;
    first = std::min(first, name_key(member.join.name()));
  }
  std::sort(members_.begin(), members_.end(), [&](const Member& a, const Member& b) {
    return std::pair(first_on_host[a.join.host()], name_key(a.join.name())) <
           std::pair(first_on_host[b.join.host()], name_key(b.join.name()));
  });
}

void Roster::Describe(bool serving, v1::ClusterStatus& status) const {
  for (const Member& member : members_) {
    if (!member.slice || (!member.slice->has_stage() && member.slice->experts.empty())) {
      AddWorker(member.join, "spare", status);
      continue;
    }
    v1::WorkerStatus& worker = AddWorker(member.join, serving ? "serving" : "loading", status);
    worker.set_first_layer(member.slice->first_layer);
    worker.set_layers(member.slice->end_layer - member.slice->first_layer);
    worker.set_experts(member.slice->expert_count());
    worker.set_weights_bytes(member.footprint.weights);
    worker.set_kv_bytes(member.footprint.kv);
    worker.set_scratch_bytes(member.footprint.scratch);
    worker.set_total_bytes(member.footprint.total());
    worker.set_loaded_bytes(member.progress.loaded_bytes());
    const auto& kinds = member.progress.link_kinds();
    for (const auto& [peer, kind] :
         std::map<std::string, std::string>(kinds.begin(), kinds.end())) {
      v1::LinkStatus& link = *worker.add_links();
      link.set_peer(peer);
      link.set_kind(kind);
    }
  }
  for (const cluster::Join& join : lost_) AddWorker(join, "lost", status);
}

}  // namespace shoal
