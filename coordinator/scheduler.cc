#include "coordinator/scheduler.h"

#include <algorithm>

#include "common/size.h"
#include "model/footprint.h"

namespace shoal {
namespace {

// Prompts are cut up to keep every stage busy, but not so finely that weights are read in vain.
constexpr int kLeastPrefillRows = 128;

}  // namespace

void Scheduler::Restart(const Limits& limits) {
  for (auto& [id, sequence] : running_) sequence.Evict(pool_);
  waiting_.merge(running_);
  in_flight_.clear();
  limits_ = limits;
  pool_ = PagePool(limits.kv_pages);
}

void Scheduler::Resume(const Limits& limits) {
  for (auto& [id, sequence] : running_) sequence.Unschedule();
  in_flight_.clear();
  limits_ = limits;
}

uint64_t Scheduler::Add(Request request) {
  const uint64_t id = ++last_sequence_;
  waiting_.emplace(id, Sequence(id, std::move(request), root_));
  return id;
}

// Its pages may be reused at once: stages run steps in order, so a later step's writes come after
// this one's reads.
std::optional<uint64_t> Scheduler::End(uint64_t sequence, const absl::Status& status) {
  Sequences::node_type node = (running_.contains(sequence) ? running_ : waiting_).extract(sequence);
  if (node.empty()) return std::nullopt;
  const bool in_flight = node.mapped().in_flight();
  node.mapped().End(status, pool_);
  return in_flight ? std::optional(node.mapped().last_step()) : std::nullopt;
}

void Scheduler::EndIf(absl::FunctionRef<bool(const Request&)> chosen, const absl::Status& status) {
  std::vector<uint64_t> ids;
  for (const Sequences* sequences : {&running_, &waiting_}) {
    for (const auto& [id, sequence] : *sequences) {
      if (chosen(sequence.request())) ids.push_back(id);
    }
  }
  for (const uint64_t id : ids) End(id, status);
}

void Scheduler::Admit() {
  const int most = limits_.steps_in_flight * std::min(limits_.step_rows, kMaxStepSequences);
  while (!waiting_.empty() && running() < most && waiting_.begin()->second.Admit(pool_)) {
    running_.insert(waiting_.extract(waiting_.begin()));
  }
}

bool Scheduler::FindPage(Sequence& sequence) {
  while (!sequence.Grow(pool_)) {
    Sequence& youngest = running_.rbegin()->second;
    if (&youngest == &sequence || youngest.in_flight()) return false;
    youngest.Evict(pool_);
    youngest.CountPreemption();
    waiting_.insert(running_.extract(youngest.id()));
  }
  return true;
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

  // Decoding comes first, shared evenly between the micro-batches.
  const int decoding = std::count_if(running_.begin(), running_.end(),
                                     [](const auto& entry) { return entry.second.decoding(); });
  const int share =
      std::min({CeilDiv(decoding, limits_.steps_in_flight), limits_.step_rows, kMaxStepSequences});
  bool short_of_pages = false;
  for (auto it = running_.begin(); it != running_.end() && rows < share && !short_of_pages; ++it) {
    Sequence& sequence = it->second;
    if (!sequence.decoding() || sequence.in_flight()) continue;
    short_of_pages = !FindPage(sequence);
    if (!short_of_pages) schedule(sequence, 1);
  }

  // Prompts fill what is left.
  if (!short_of_pages) Admit();
  int pending = 0;
  for (const auto& [id, sequence] : running_)
    pending += sequence.decoding() ? 0 : sequence.unscheduled();
  const int most_rows =
      std::min(limits_.step_rows,
               rows + std::max(kLeastPrefillRows, CeilDiv(pending, limits_.steps_in_flight)));
  for (auto& [id, sequence] : running_) {
    if (rows == most_rows || work.size() == kMaxStepSequences) break;
    if (sequence.decoding() || sequence.unscheduled() == 0) continue;
    schedule(sequence, std::min(sequence.unscheduled(), most_rows - rows));
  }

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
    if (!running_.contains(work.sequence)) continue;
    if (!answered || (!answer->not_finite() && answer->rows_size() != work.result_rows)) {
      return mismatch;
    }
    matched.emplace_back(work, answer);
  }
  in_flight_.pop_front();

  for (const auto& [work, answer] : matched) {
    if (answer->not_finite()) {
      End(work.sequence, absl::InternalError("the model's logits held a NaN or an infinity"));
    } else if (!running_.at(work.sequence).Complete(work.tokens, *answer, pool_)) {
      End(work.sequence, absl::OkStatus());
    }
  }
  return absl::OkStatus();
}

}  // namespace shoal
