#include "coordinator/roster.h"

#include <algorithm>
#include <map>

#include "absl/strings/str_format.h"

namespace shoal {
namespace {

constexpr size_t kLostShown = 16;

// Puts cpu2 before cpu10.
std::pair<size_t, std::string> NameKey(const Member& member) {
  return {member.join.name().size(), member.join.name()};
}

}  // namespace

absl::Status Roster::Add(const cluster::Join& join, WorkerLine& line, absl::Time now) {
  if (join.protocol() != cluster::PROTOCOL_VERSION) {
    return absl::FailedPreconditionError(
        absl::StrFormat("the worker speaks protocol %d and the coordinator %d", join.protocol(),
                        cluster::PROTOCOL_VERSION));
  }
  if (join.name().empty() || join.threads() < 1) {
    return absl::InvalidArgumentError("the worker has no name or no threads");
  }
  if (const Member* other =
          FindIf([&](const Member& member) { return member.join.name() == join.name(); })) {
    return absl::AlreadyExistsError(absl::StrFormat(
        "a worker named %s is already a member (pid %d at %s); choose another --name", join.name(),
        other->join.pid(), other->join.address()));
  }
  std::erase_if(lost_, [&](const cluster::Join& lost) { return lost.name() == join.name(); });
  members_.push_back({join, &line, now});
  members_.back().considered =
      std::any_of(distrusted_.begin(), distrusted_.end(), [&](const cluster::Join& failed) {
        return failed.name() == join.name() || failed.host() == join.host();
      });
  return absl::OkStatus();
}

void Roster::Distrust(const Member& member) {
  distrusted_.push_back(member.join);
  if (distrusted_.size() > kLostShown) distrusted_.pop_front();
}

void Roster::Remove(const Member& member) {
  lost_.push_back(member.join);
  if (lost_.size() > kLostShown) lost_.pop_front();
  members_.erase(members_.begin() + (&member - members_.data()));
}

template <typename Predicate>
Member* Roster::FindIf(Predicate matches) {
  const auto found = std::find_if(members_.begin(), members_.end(), matches);
  return found == members_.end() ? nullptr : &*found;
}

Member* Roster::Find(const WorkerLine& line) {
  return FindIf([&](const Member& member) { return member.line == &line; });
}

Member* Roster::Find(uint64_t incarnation) {
  return FindIf([&](const Member& member) { return member.join.incarnation() == incarnation; });
}

bool Roster::Has(const std::string& name) const {
  return std::any_of(members_.begin(), members_.end(),
                     [&](const Member& member) { return member.join.name() == name; });
}

std::vector<const Member*> Roster::Sorted() const {
  // A host's id is random, so hosts go in the order of their first workers' names.
  std::map<std::string, std::pair<size_t, std::string>> first_on_host;
  std::vector<const Member*> sorted;
  for (const Member& member : members_) {
    auto& first = first_on_host.try_emplace(member.join.host(), NameKey(member)).first->second;
    first = std::min(first, NameKey(member));
    sorted.push_back(&member);
  }
  std::sort(sorted.begin(), sorted.end(), [&](const Member* a, const Member* b) {
    return std::pair(first_on_host[a->join.host()], NameKey(*a)) <
           std::pair(first_on_host[b->join.host()], NameKey(*b));
  });
  return sorted;
}

}  // namespace shoal
