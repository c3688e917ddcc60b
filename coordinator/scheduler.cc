#include "coordinator/scheduler.h"

#include <algorithm>

#include "absl/strings/str_cat.h"
#include "common/rounding.h"
#include "coordinator/planner/tuning.h"
#include "model/footprint.h"

namespace shoal {

void Scheduler::Restart(const Limits& limits) {
  Resume(limits);
  for (auto& [id, sequence] : running_) sequence.Evict(pool_);
  waiting_.merge(running_);

  pool_ = PagePool(limits.kv_pages);
  round_began_at_ = vouched_ = 0;
}

void Scheduler::WithdrawUnvouched() {
  pool_.WithdrawAfter(vouched_);
  for (auto& [id, sequence] : running_) sequence.KeepPagesPrivate();
}

void Scheduler::Resume(const Limits& limits) {
  for (auto& [id, sequence] : running_) sequence.Unschedule();
  in_flight_.clear();
  limits_ = limits;
  // The layers may have moved, so their new workers must not be blamed.
  for (Sequences* sequences : {&running_, &waiting_, &suspects_}) {
    for (auto& [id, sequence] : *sequences) {
      if (sequence.nan) sequence.nan->before_layer = 0;
    }
  }
}

void Scheduler::Distrust() {
  Restart(limits_);
  Retry(suspicions_);
  passing_nans_.clear();
  for (auto& [id, sequence] : waiting_) {
    sequence.Doubt();
    sequence.nan.reset();
  }
}

uint64_t Scheduler::Add(Request request) {
  const uint64_t id = ++last_sequence_ + (request.background ? kBackground : 0);
  waiting_.emplace(id, Sequence(id, std::move(request), root_));
  return id;
}

// Its pages may be reused at once: stages run steps in order, so a later step's writes come after
// this one's reads.
std::optional<uint64_t> Scheduler::End(uint64_t sequence, const absl::Status& status) {
  Sequences& holder = running_.contains(sequence)         ? running_
                      : suspicion_of_.erase(sequence) > 0 ? suspects_
                                                          : waiting_;
  Sequences::node_type node = holder.extract(sequence);
  if (node.empty()) return std::nullopt;
  const bool in_flight = node.mapped().in_flight();
  node.mapped().End(status, pool_);
  return in_flight ? std::optional(node.mapped().last_step()) : std::nullopt;
}

void Scheduler::EndIf(absl::FunctionRef<bool(const Request&)> chosen, const absl::Status& status) {
  std::vector<uint64_t> ids;
  for (const Sequences* sequences : {&running_, &waiting_, &suspects_}) {
    for (const auto& [id, sequence] : *sequences) {
      if (chosen(sequence.request())) ids.push_back(id);
    }
  }
  for (const uint64_t id : ids) End(id, status);
}

int Scheduler::interactive_pages() const {
  std::vector<bool> held(pool_.size());
  for (const auto& [id, sequence] : running_) {
    if (id >= kBackground) break;
    for (const int32_t page : sequence.pages()) held[page] = true;
  }
  return std::count(held.begin(), held.end(), true);
}

void Scheduler::Evict(Sequence& sequence, Sequences& to) {
  for (InFlight& step : in_flight_) {
    for (Work& work : step.work) work.dropped |= work.sequence == sequence.id();
  }
  sequence.Evict(pool_);
  to.insert(running_.extract(sequence.id()));
}

void Scheduler::Admit(uint64_t end_id) {
  const int most = limits_.steps_in_flight * std::min(limits_.step_rows, kMaxStepSequences);
  while (!waiting_.empty() && waiting_.begin()->first < end_id) {
    Sequence& oldest = waiting_.begin()->second;
    if (running() < most && oldest.Admit(pool_)) {
      running_.insert(waiting_.extract(waiting_.begin()));
    } else if (oldest.id() < kBackground && running_.lower_bound(kBackground) != running_.end()) {
      running_.rbegin()->second.CountPreemption();
      Evict(running_.rbegin()->second, waiting_);
    } else {
      return;
    }
  }
}

bool Scheduler::FindPage(Sequence& sequence) {
  while (!sequence.Grow(pool_)) {
    Sequence& youngest = running_.rbegin()->second;
    const bool must_yield = sequence.id() < kBackground && youngest.id() > kBackground;
    if (&youngest == &sequence || (youngest.in_flight() && !must_yield)) return false;
    youngest.CountPreemption();
    Evict(youngest, waiting_);
  }
  return true;
}

// A step takes longer for each row. So a first token waits for no background work but what is in
// flight already, and a decoding step carries no more of it than of its own.
int Scheduler::BackgroundRows(int interactive_decoding) const {
  const int interactive = running_interactive();
  if (interactive > interactive_decoding || waiting_interactive() > 0) return 0;
  return interactive == 0 ? limits_.step_rows : CeilDiv(interactive, limits_.steps_in_flight);
}

bool Scheduler::NextStep(cluster::Step& step) {
  if (steps_in_flight() >= limits_.steps_in_flight) return false;
  step.Clear();
  step.set_id(last_step_ + 1);
  std::vector<Work> work;
  int rows = 0;
  const auto schedule = [&](Sequence& sequence, int tokens) {
    work.push_back({sequence.id(), tokens, sequence.Schedule(tokens, step)});
    rows += tokens;
  };
  const auto count_decoding = [&](uint64_t first_id) {
    return std::count_if(running_.lower_bound(first_id),
                         running_.lower_bound(first_id + kBackground),
                         [](const auto& entry) { return entry.second.decoding(); });
  };

  // Adds the work of one class of requests, until the step has `most_rows`.
  bool short_of_pages = false;
  const auto fill = [&](uint64_t first_id, int most_rows) {
    const auto in_class = [&](Sequences::iterator it) {
      return it != running_.end() && it->first < first_id + kBackground &&
             work.size() < kMaxStepSequences;
    };
    // Decoding comes first, shared evenly between the micro-batches.
    const int share =
        std::min(most_rows, rows + CeilDiv<int>(count_decoding(first_id), limits_.steps_in_flight));
    for (auto it = running_.lower_bound(first_id); in_class(it) && rows < share && !short_of_pages;
         ++it) {
      Sequence& sequence = it->second;
      if (!sequence.decoding() || sequence.in_flight()) continue;
      short_of_pages = !FindPage(sequence);
      if (!short_of_pages) schedule(sequence, 1);
    }

    // Prompts fill what is left.
    if (!short_of_pages) Admit(first_id + kBackground);
    int pending = 0;
    for (auto it = running_.lower_bound(first_id); in_class(it); ++it) {
      pending += it->second.decoding() ? 0 : it->second.unscheduled();
    }
    most_rows = std::min(most_rows, rows + std::max(tuning::kLeastPrefillRows,
                                                    CeilDiv(pending, limits_.steps_in_flight)));
    for (auto it = running_.lower_bound(first_id); in_class(it) && rows < most_rows;) {
      Sequence& sequence = it->second;
      if (sequence.decoding() || sequence.unscheduled() == 0) {
        ++it;
      } else {
        schedule(sequence, std::min(sequence.next_run(), most_rows - rows));
      }
    }
  };
  fill(0, limits_.step_rows);
  const int background_rows = std::min(limits_.step_rows - rows, BackgroundRows(count_decoding(0)));
  if (background_rows > 0) fill(kBackground, rows + background_rows);

  if (work.empty()) return false;
  in_flight_.push_back({++last_step_, std::move(work)});
  return true;
}

absl::Status Scheduler::Complete(const cluster::StepResult& result) {
  absl::Status mismatch = absl::InternalError("a step's result does not match the step");
  if (in_flight_.empty() || in_flight_.front().step != result.id()) return mismatch;
  std::vector<std::pair<Work, const cluster::SequenceResult*>> matched;
  auto next = result.sequences().begin();
  for (const Work& work : in_flight_.front().work) {
    const bool answered = next != result.sequences().end() && next->id() == work.sequence;
    const cluster::SequenceResult* answer = answered ? &*next++ : nullptr;
    if (work.dropped || !running_.contains(work.sequence)) continue;
    if (!answered || (!answer->not_finite() && answer->rows_size() != work.result_rows)) {
      return mismatch;
    }
    matched.emplace_back(work, answer);
  }
  in_flight_.pop_front();

  for (const auto& [work, answer] : matched) {
    // A sequence that is being checked has several runs in a step, and any of them may end it.
    const auto found = running_.find(work.sequence);
    if (found == running_.end()) continue;
    Sequence& sequence = found->second;
    if (answer->not_finite()) {
      OnNan(sequence, work.tokens, answer->not_finite_before());
      continue;
    }
    const std::optional<absl::Status> end = sequence.Complete(work.tokens, *answer, pool_);
    if (sequence.nan && sequence.computed() >= sequence.nan->end_position) {
      if (sequence.nan->before_layer > 0) passing_nans_.push_back(sequence.nan->before_layer);
      sequence.nan.reset();
    }
    if (end) End(work.sequence, *end);
  }
  return absl::OkStatus();
}

void Scheduler::OnNan(Sequence& sequence, int tokens, int before_layer) {
  if (sequence.nan) {
    End(sequence.id(), absl::InternalError(absl::StrCat(
                           "the model gave a NaN or an infinity before layer ", before_layer,
                           ", twice and on workers that pass their checks")));
    return;
  }
  sequence.nan = {sequence.computed() + tokens, before_layer};
  suspicion_of_[sequence.id()] = ++suspicions_;
  Evict(sequence, suspects_);
}

void Scheduler::Retry(uint64_t newest) {
  std::erase_if(suspicion_of_, [&](const auto& entry) {
    if (entry.second > newest) return false;
    waiting_.insert(suspects_.extract(entry.first));
    return true;
  });
}

}  // namespace shoal
