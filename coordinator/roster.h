#ifndef SHOAL_COORDINATOR_ROSTER_H_
#define SHOAL_COORDINATOR_ROSTER_H_

#include <cstdint>
#include <deque>
#include <optional>
#include <vector>

#include "absl/status/status.h"
#include "absl/time/time.h"
#include "kernels/device_speed.h"
#include "shoal/cluster/cluster.pb.h"

namespace shoal {

// The coordinator's end of a worker's stream. Neither call blocks.
class WorkerLine {
 public:
  virtual ~WorkerLine() = default;
  virtual void Send(cluster::CoordinatorMessage message) = 0;
  virtual void HangUp() = 0;
};

struct Member {
  cluster::Join join;
  WorkerLine* line = nullptr;
  absl::Time last_heard;
  std::optional<absl::Time> surveyed_since;  // While it is measuring.
  std::optional<DeviceSpeed> speed;          // No plan uses it before this is known.
  bool considered = false;                   // The planner has had its say on this worker.
  bool has_served = false;
  uint64_t kv_generation = 0;  // When it last served.
  uint64_t planned_bytes = 0;
  // Under the current plan.
  cluster::PlanProgress progress;
  cluster::UsageReport usage;  // Summed, without the expert counts.
};

// The workers, in the order that they joined.
class Roster {
 public:
  absl::Status Add(const cluster::Join& join, WorkerLine& line, absl::Time now);
  void Remove(const Member& member);
  // A worker that joins later under its name, or from its host, does not itself cause a new plan.
  // One that is restarted in a loop would otherwise interrupt the cluster each time.
  void Distrust(const Member& member);

  // Null if there is no such member.
  Member* Find(const WorkerLine& line);
  Member* Find(uint64_t incarnation);
  bool Has(const std::string& name) const;

  std::vector<Member>& members() { return members_; }
  const std::vector<Member>& members() const { return members_; }
  // A host's workers together and by name, so that plans do not depend on who joined first.
  std::vector<const Member*> Sorted() const;
  // The latest few, for the status.
  const std::deque<cluster::Join>& lost() const { return lost_; }

 private:
  template <typename Predicate>
  Member* FindIf(Predicate matches);

  std::vector<Member> members_;
  std::deque<cluster::Join> lost_;
  std::deque<cluster::Join> distrusted_;
};

}  // namespace shoal

#endif  // SHOAL_COORDINATOR_ROSTER_H_
