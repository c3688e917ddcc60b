#include "worker/step_check.h"

#include <algorithm>

#include "absl/strings/str_cat.h"
#include "common/size.h"

namespace shoal {
namespace {

bool AllBelow(const google::protobuf::RepeatedField<int32_t>& values, int limit) {
  return std::all_of(values.begin(), values.end(),
                     [&](int32_t value) { return value >= 0 && value < limit; });
}

// Null if nothing is wrong.
const char* FlawIn(const cluster::SequenceStep& sequence, int vocab, const RunShape& shape) {
  const int64_t end = int64_t{sequence.first_position()} + sequence.tokens_size();
  if (sequence.tokens().empty() || sequence.first_position() < 0 || end > shape.context) {
    return "positions outside the context";
  }
  if (sequence.pages_size() != CeilDiv<int64_t>(end, kPageTokens) ||
      !AllBelow(sequence.pages(), shape.kv_pages)) {
    return "pages that do not match its positions or the pool";
  }
  if (OutputRows(sequence) > sequence.tokens_size() || sequence.alternatives() < 0) {
    return "outputs that do not match its rows";
  }
  const cluster::Sampling& sampling = sequence.sampling();
  if (!AllBelow(sequence.tokens(), vocab) || !AllBelow(sequence.targets(), vocab) ||
      !AllBelow(sampling.bias_tokens(), vocab) || !AllBelow(sampling.seen_tokens(), vocab)) {
    return "a token outside the vocabulary";
  }
  if (sampling.bias_tokens_size() != sampling.bias_values_size() ||
      sampling.seen_tokens_size() != sampling.seen_counts_size()) {
    return "sampling lists of unequal length";
  }
  return nullptr;
}

}  // namespace

absl::Status CheckStep(const cluster::Step& step, const ModelSpec& spec, const RunShape& shape) {
  int64_t rows = 0;
  for (const cluster::SequenceStep& sequence : step.sequences()) {
    if (const char* flaw = FlawIn(sequence, spec.vocab, shape)) {
      return absl::InvalidArgumentError(
          absl::StrCat("sequence ", sequence.id(), " of step ", step.id(), " has ", flaw));
    }
    rows += sequence.tokens_size();
  }
  if (rows > shape.step_rows || step.sequences_size() > kMaxStepSequences) {
    return absl::InvalidArgumentError(absl::StrCat("step ", step.id(), " is larger than planned"));
  }
  return absl::OkStatus();
}

}  // namespace shoal
