#ifndef SHOAL_COORDINATOR_SCHEDULER_SPECULATOR_H_
#define SHOAL_COORDINATOR_SCHEDULER_SPECULATOR_H_

#include <deque>
#include <span>

#include "coordinator/scheduler/request_queue.h"
#include "coordinator/scheduler/step_record.h"

namespace shoal {

// Adds drafts to one step. A request drafts only while nobody has a prompt to read, since a row of
// that is worth more than a guess. Batch rows' prompts give way to other requests' drafts.
class Speculator {
 public:
  Speculator(RequestQueue& queue, const SchedulerLimits& limits,
             const std::deque<StepRecord>& in_flight, const DraftPolicy& policy);

  // If so, the next step waits for the tokens in flight and does not run ahead.
  bool ExpectsDrafts();
  // To a step that only decodes, or else is empty. It keeps a sequence's runs together.
  void AddTo(StepRecord& record, int most_rows, cluster::Step& step);

 private:
  // How many of the running requests, from the first, count: batch rows only if they are alone.
  int foremost() const;
  bool idle() const;
  // A request with a grammar waits for its drafts' masks, so it needs a micro-batch of its own.
  bool MayDraft(const Sequence& sequence) const;
  int longest() const;
  // Whether a request that gains little from drafts would wait for another's.
  bool HasBystanders() const;
  int Room(int rows, int most) const;
  // For draft tokens in flight.
  int slots() const;
  int FreeSlots() const;
  int DrafterTokens(int rows, std::span<Sequence* const> sequences) const;
  // The only request, if it can go on in a stage that it leaves idle.
  Sequence* LoneSequence() const;
  void Schedule(Sequence& sequence, std::span<const int32_t> draft, StepRecord& record,
                cluster::Step& step);
  void ContinueDraft(StepRecord& record, int most_rows, cluster::Step& step);

  RequestQueue& queue_;
  const SchedulerLimits& limits_;
  const std::deque<StepRecord>& in_flight_;
  const DraftPolicy& policy_;
};

}  // namespace shoal

#endif  // SHOAL_COORDINATOR_SCHEDULER_SPECULATOR_H_
