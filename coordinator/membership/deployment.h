#ifndef SHOAL_COORDINATOR_MEMBERSHIP_DEPLOYMENT_H_
#define SHOAL_COORDINATOR_MEMBERSHIP_DEPLOYMENT_H_

#include <cstdint>
#include <map>
#include <set>
#include <span>
#include <string>

#include "coordinator/membership/roster.h"
#include "coordinator/membership/survey.h"
#include "coordinator/served_model.h"

namespace shoal {

// A placement, tied to the workers that it is for.
struct Deployment {
  struct Part {
    Slice slice;
    Footprint footprint;
    std::string worker;
    std::string device_kind;
    std::set<int> replicas = {0};
  };

  // The fewest rows for which a stage streams experts, or zero.
  int StreamRows() const;
  // Null for a spare.
  const Part* PartOf(const Member& member) const;

  // Of one replica's members, the leader of the stage that ends at this layer, then the others that
  // work for it.
  std::vector<Member*> WorkersOfStage(int end_layer, std::span<Member* const> planned) const;

  // By number: each one's workers, by incarnation.
  std::map<int, std::set<uint64_t>> Replicas() const;

  RunShape shape;
  std::map<uint64_t, Part> parts;  // By incarnation.
  int steps_in_flight = 1;
  Prediction prediction;
  std::vector<std::string> notes;
  int shape_notes = 0;   // As Placement's.
  ExpertCounts counts;   // What it was planned from.
  RunShape first_shape;  // To return to, if a repair has had to shrink the pool or the step.
  std::vector<std::string> spares;  // As Placement's.
};

// What a new deployment is made from.
struct Deployer {
  // With a `current` one, the context stays and weights move only where that gains something.
  absl::StatusOr<Deployment> Plan(ExpertCounts counts) const;
  // The same, but that spares become more replicas if they can, and several are left as they are.
  absl::StatusOr<Deployment> Grow(ExpertCounts counts) const;
  // Gives the slices of lost workers to spares, or a lost shard's experts to the others, and moves
  // nothing else, if it can; or goes on with the replicas that are whole; or else plans again,
  // giving up what it must of the flags' split, of the KV pool and then the drafter.
  absl::StatusOr<Deployment> Repair() const;

  const ServedModel& model;
  const Survey& survey;
  std::vector<const Member*> members;  // All measured.
  const Deployment* current;
};

struct Moves {
  int layers = 0;
  int experts = 0;
};
// What the workers must load to go from one to the other.
Moves MovesBetween(const Deployment& before, const Deployment& after);

// Its workers have their members' epochs.
cluster::Plan PlanMessage(const ServedModel& model, const Deployment& deployment, uint64_t epoch,
                          std::span<const Member> members);

// Covers everything that decides the bits of a reply. `weights` is the sum of one replica's
// digests.
std::string FingerprintOf(const ServedModel& model, const Deployment& deployment,
                          std::span<Member* const> replica, uint64_t weights);

}  // namespace shoal

#endif  // SHOAL_COORDINATOR_MEMBERSHIP_DEPLOYMENT_H_
