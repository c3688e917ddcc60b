#ifndef SHOAL_COORDINATOR_SCHEDULER_H_
#define SHOAL_COORDINATOR_SCHEDULER_H_

#include <cstdint>
#include <deque>
#include <map>
#include <optional>
#include <vector>

#include "absl/functional/function_ref.h"
#include "coordinator/page_pool.h"
#include "coordinator/sequence.h"

namespace shoal {

// Continuous batching: decides which tokens go into each micro-batch, and which requests hold KV.
// Older requests always come first. It has no threads, sockets or devices.
class Scheduler {
 public:
  struct Limits {
    int kv_pages = 0;  // At least one context.
    int step_rows = 0;
    int steps_in_flight = 0;
  };

  // `salt` keeps page hashes unguessable. Nothing is scheduled before the first Restart().
  explicit Scheduler(uint64_t salt) : root_{salt, 0}, pool_(0) {}

  // Forgets all KV and every step in flight. Requests go on from their tokens.
  void Restart(const Limits& limits);
  // Forgets the steps in flight, but trusts the KV of those that finished. The pool is the same.
  void Resume(const Limits& limits);

  // Returns the request's sequence id.
  uint64_t Add(Request request);
  // Ends a request now. Returns its last step if some of its work is still in flight.
  std::optional<uint64_t> End(uint64_t sequence, const absl::Status& status);
  void EndIf(absl::FunctionRef<bool(const Request&)> chosen, const absl::Status& status);

  // False if the pipeline is full or there is nothing to do.
  bool NextStep(cluster::Step& step);
  // Results must come in the order of their steps. An error changes nothing.
  absl::Status Complete(const cluster::StepResult& result);

  int running() const { return running_.size(); }
  int waiting() const { return waiting_.size(); }
  int steps_in_flight() const { return in_flight_.size(); }

  const PagePool& pool() const { return pool_; }

 private:
  using Sequences = std::map<uint64_t, Sequence>;  // Ids rise, so the oldest is first.

  struct Work {
    uint64_t sequence;
    int tokens;
    int result_rows;
  };
  struct InFlight {
    uint64_t step;
    std::vector<Work> work;
  };

  void Admit();
  // Pre-empts younger requests if need be.
  bool FindPage(Sequence& sequence);

  PageHash root_;
  Limits limits_;
  PagePool pool_;
  Sequences running_;
  Sequences waiting_;
  std::deque<InFlight> in_flight_;
  uint64_t last_sequence_ = 0;
  uint64_t last_step_ = 0;
};

}  // namespace shoal

#endif  // SHOAL_COORDINATOR_SCHEDULER_H_
