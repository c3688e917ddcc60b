#include "worker/step_guess.h"

#include <algorithm>

#include "kernels/shapes.h"
#include "worker/step_check.h"

namespace shoal {

bool GuessNextStep(const cluster::StepResult& result, int context, cluster::Step& step) {
  if (step.sequences().empty() || result.sequences_size() != step.sequences_size()) return false;
  step.set_id(step.id() + 1);
  for (int i = 0; i < step.sequences_size(); ++i) {
    cluster::SequenceStep& sequence = *step.mutable_sequences(i);
    const cluster::SequenceResult& answer = result.sequences(i);
    const int next = sequence.first_position() + sequence.tokens_size();
    // A reply that is being checked has several runs in a step, and its later tokens are given.
    const bool is_checked = i > 0 && step.sequences(i - 1).id() == sequence.id();
    if (!sequence.has_sampling() || answer.not_finite() || answer.rows().empty() || is_checked ||
        next % kPageTokens == 0 || next >= context) {
      return false;
    }
    sequence.set_first_position(next);
    sequence.clear_request_id();
    sequence.clear_targets();
    sequence.clear_tokens();
    sequence.add_tokens(answer.rows().rbegin()->token());
  }
  return true;
}

bool HaveSameRows(const cluster::Step& a, const cluster::Step& b) {
  const auto same = [](const cluster::SequenceStep& x, const cluster::SequenceStep& y) {
    return x.id() == y.id() && x.first_position() == y.first_position() &&
           OutputRows(x) == OutputRows(y) && std::ranges::equal(x.tokens(), y.tokens()) &&
           std::ranges::equal(x.pages(), y.pages());
  };
  return a.id() == b.id() && std::equal(a.sequences().begin(), a.sequences().end(),
                                        b.sequences().begin(), b.sequences().end(), same);
}

}  // namespace shoal
