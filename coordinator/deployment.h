#ifndef SHOAL_COORDINATOR_DEPLOYMENT_H_
#define SHOAL_COORDINATOR_DEPLOYMENT_H_

#include <cstdint>
#include <optional>
#include <span>
#include <string>

#include "coordinator/roster.h"
#include "coordinator/scheduler.h"
#include "coordinator/served_model.h"

namespace shoal {

// A plan for a set of workers, as they are told it and as the scheduler needs it.
struct Deployment {
  RunShape shape;
  Split split;
  cluster::Plan plan;
  Scheduler::Limits limits;
};

// Gives each member its slice, or none. A `settled` shape is kept; otherwise the KV pool, unless
// it was given, grows to the few contexts that fit.
absl::StatusOr<Deployment> Deploy(const ServedModel& model, const std::optional<RunShape>& settled,
                                  uint64_t epoch, std::span<Member> members);

// Covers everything that decides the bits of a reply. The members have all loaded their slices.
std::string FingerprintOf(const ServedModel& model, std::span<const Member> members);

}  // namespace shoal

#endif  // SHOAL_COORDINATOR_DEPLOYMENT_H_
