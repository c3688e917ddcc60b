#include "coordinator/scheduler/speculator.h"

#include <algorithm>
#include <cmath>
#include <limits>
#include <vector>

#include "common/rounding.h"
#include "model/memory/footprint.h"

namespace shoal {
namespace {

// An idle stage is not quite free: it may share its memory's bandwidth, or still be at a wrong
// draft when the right token comes.
constexpr double kChanceWorthAStage = 0.5;

}  // namespace

Speculator::Speculator(RequestQueue& queue, const SchedulerLimits& limits,
                       const std::deque<StepRecord>& in_flight, const DraftPolicy& policy)
    : queue_(queue), limits_(limits), in_flight_(in_flight), policy_(policy) {}

int Speculator::foremost() const {
  return queue_.running_interactive() > 0 ? queue_.running_interactive() : queue_.running();
}

bool Speculator::idle() const {
  const auto sequences = queue_.running_sequences() | std::views::values;
  return policy_.most_rows() > 0 && queue_.running() > 0 &&
         std::ranges::all_of(sequences | std::views::take(foremost()), &Sequence::decoding);
}

bool Speculator::MayDraft(const Sequence& sequence) const {
  if (sequence.request().background && queue_.running_interactive() > 0) return false;
  return !sequence.request().masker || foremost() <= limits_.steps_in_flight;
}

int Speculator::longest() const {
  const int fixed = policy_.settings().fixed_length;
  return fixed > 0 ? fixed : kMostDraftTokens;
}

int Speculator::slots() const {
  return limits_.state.slots > 0 ? limits_.state.spare_slots : std::numeric_limits<int>::max();
}

bool Speculator::HasBystanders() const {
  constexpr int kLookAhead = 4;
  if (queue_.running_interactive() < 2) return false;
  return std::ranges::any_of(queue_.RunningIn(0), [&](const Sequence& sequence) {
    return !MayDraft(sequence) || sequence.Guess(kLookAhead).expected_tokens() < 1;
  });
}

int Speculator::Room(int rows, int most) const {
  return HasBystanders() ? std::min(most, policy_.RowsThatOthersBear(rows)) : most;
}

int Speculator::FreeSlots() const {
  int free = slots();
  for (const auto& [id, sequence] : queue_.running_sequences()) free -= sequence.drafts_in_flight();
  return free;
}

// Not for a request whose own text guesses better.
int Speculator::DrafterTokens(int rows, std::span<Sequence* const> sequences) const {
  if (sequences.size() > kMostDraftingSequences) return 0;
  std::vector<double> hit_rates;
  for (const Sequence* sequence : sequences) {
    const double rate = sequence->drafts().drafter().hit_rate();
    const Draft own = sequence->Guess(kMostDraftTokens);
    if (policy_.settings().fixed_length > 0 || own.tokens.size() <= kMostDrafterTokens ||
        own.expected_tokens() * (1 - rate) < rate) {
      hit_rates.push_back(rate);
    }
  }
  return policy_.DrafterTokens(rows, hit_rates, Room(rows, slots()));
}

Sequence* Speculator::LoneSequence() const {
  if (queue_.running() != 1 || in_flight_.size() >= limits_.steps_in_flight) return nullptr;
  Sequence& sequence = queue_.running_sequences().begin()->second;
  return sequence.request().masker ? nullptr : &sequence;
}

bool Speculator::ExpectsDrafts() {
  if (policy_.most_rows() == 0) return false;
  std::vector<Sequence*> sequences;
  std::vector<Draft> drafts;
  const bool is_idle = idle();
  for (auto& [id, sequence] : queue_.running_sequences()) {
    sequence.BeginSpeculating(policy_.settings().ngrams);
    sequence.SetMaskedDraftLength(0);
    if (!is_idle || !MayDraft(sequence)) continue;
    sequences.push_back(&sequence);
    // Its first token is the one in flight.
    Draft& draft = drafts.emplace_back(sequence.Guess(longest() + 1));
    if (!draft.chances.empty()) draft.chances.erase(draft.chances.begin());
    if (const double forced = sequence.drafts().forced_tokens(); forced > draft.expected_tokens()) {
      draft.chances.assign(std::ceil(forced), forced / std::ceil(forced));
    }
  }
  // The micro-batches are alike, so they are judged as one of them.
  const int steps = std::clamp(foremost(), 1, limits_.steps_in_flight);
  // A step has no more batch rows than others.
  const int rows = CeilDiv(std::min(queue_.running(), 2 * foremost()), steps);
  std::ranges::sort(drafts, std::greater(), &Draft::expected_tokens);
  const size_t each = CeilDiv<size_t>(drafts.size(), steps);
  const auto some = [](int length) { return length > 0; };
  const bool worthwhile =
      !sequences.empty() && rows < policy_.most_rows() &&
      (std::ranges::any_of(
           policy_.Lengths(rows, std::span(drafts).first(each), Room(rows, slots())), some) ||
       DrafterTokens(rows, std::span(sequences).first(each)) > 0);
  for (Sequence* sequence : sequences) sequence->SetMaskedDraftLength(worthwhile ? longest() : 0);
  return worthwhile || std::ranges::any_of(in_flight_, [](const StepRecord& step) {
           return step.has_drafts || step.drafts_wanted > 0;
         });
}

void Speculator::Schedule(Sequence& sequence, std::span<const int32_t> draft, StepRecord& record,
                          cluster::Step& step) {
  for (const int32_t token : draft) {
    if (!sequence.ScheduleDraft(token, step)) return;
    record.work.push_back({sequence.id(), 1, 1, sequence.evictions()});
    ++record.rows;
    record.has_drafts = true;
  }
}

void Speculator::ContinueDraft(StepRecord& record, int most_rows, cluster::Step& step) {
  Sequence* sequence = LoneSequence();
  const int room = std::min(most_rows, FreeSlots());
  if (sequence == nullptr || room <= 0) return;
  const Draft draft = sequence->NextDraft(std::min(room, longest()));
  if (draft.tokens.empty() ||
      (draft.chances[0] < kChanceWorthAStage && policy_.settings().fixed_length == 0)) {
    return;
  }
  Draft rest;
  for (size_t i = 1; i < draft.tokens.size(); ++i)
    rest.chances.push_back(draft.chances[i] / draft.chances[0]);
  const int length = 1 + policy_.Lengths(1, {&rest, 1}, room - 1)[0];
  Schedule(*sequence, std::span(draft.tokens).first(length), record, step);
}

void Speculator::AddTo(StepRecord& record, int most_rows, cluster::Step& step) {
  if (!idle()) return;
  if (record.work.empty()) return ContinueDraft(record, most_rows, step);
  const int rows = record.rows;
  std::vector<Sequence*> sequences;
  std::vector<Draft> drafts;
  for (const StepRecord::Work& work : record.work) {
    Sequence* sequence = queue_.Find(work.sequence);
    if (!MayDraft(*sequence)) continue;
    sequences.push_back(sequence);
    drafts.push_back(sequence->NextDraft(longest()));
  }
  const int room =
      policy_.wants_plain_step() ? 0 : Room(rows, std::min(most_rows - rows, FreeSlots()));
  const std::vector<int> lengths = policy_.Lengths(rows, drafts, room);
  for (size_t i = 0; i < sequences.size(); ++i)
    Schedule(*sequences[i], std::span(drafts[i].tokens).first(lengths[i]), record, step);

  auto& runs = *step.mutable_sequences();
  std::stable_sort(runs.pointer_begin(), runs.pointer_end(),
                   [](const auto* a, const auto* b) { return a->id() < b->id(); });
  std::ranges::stable_sort(record.work, {}, &StepRecord::Work::sequence);
  record.drafts_wanted = DrafterTokens(rows, sequences);
  for (Sequence* sequence : sequences) {
    sequence->AskDrafter(record.drafts_wanted,
                         *std::find_if(runs.rbegin(), runs.rend(), [&](const auto& run) {
                           return run.id() == sequence->id();
                         }));
  }
}

}  // namespace shoal
