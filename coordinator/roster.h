#ifndef SHOAL_COORDINATOR_ROSTER_H_
#define SHOAL_COORDINATOR_ROSTER_H_

#include <cstdint>
#include <deque>
#include <optional>
#include <vector>

#include "absl/status/status.h"
#include "absl/time/time.h"
#include "model/footprint.h"
#include "shoal/cluster/cluster.pb.h"
#include "shoal/v1/inference.pb.h"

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
  // Under the current plan. A spare has no slice.
  std::optional<Slice> slice;
  Footprint footprint;
  cluster::PlanProgress progress;
};

// The workers, in the order that plans use them. A newcomer takes the place of a worker that was
// lost, so that the others keep their slices.
class Roster {
 public:
  absl::Status Add(const cluster::Join& join, WorkerLine& line, absl::Time now);
  // Null if the line's worker is no longer a member.
  Member* Find(const WorkerLine& line);
  void Remove(const Member& member);

  // Puts the workers of one host next to each other, whichever joined first.
  void Sort();

  std::vector<Member>& members() { return members_; }
  const std::vector<Member>& members() const { return members_; }

  void Describe(bool serving, v1::ClusterStatus& status) const;

 private:
  std::vector<Member> members_;
  std::vector<size_t> vacancies_;
  std::deque<cluster::Join> lost_;  // The latest few, for the status.
};

}  // namespace shoal

#endif  // SHOAL_COORDINATOR_ROSTER_H_
