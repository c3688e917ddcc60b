#ifndef SHOAL_TESTS_MODEL_GOLDEN_H_
#define SHOAL_TESTS_MODEL_GOLDEN_H_

#include <cstdint>
#include <span>
#include <string>
#include <vector>

#include "absl/status/statusor.h"

namespace shoal {

// Another engine's output for some columns of the vocabulary. See tests/golden/golden.py.
struct Golden {
  std::vector<int32_t> tokens;
  int columns = 0;
  std::vector<float> values;  // [position][column].
  std::vector<int32_t> ids;   // Likewise. If empty, the columns are the first ids.
};

absl::StatusOr<Golden> ReadGolden(const std::string& path);

// For golden logits: the RMS difference, as a share of their standard deviation, that 95% of the
// positions stay within.
double RelativeError(const Golden& golden, std::span<const float> logits);

// For golden log-probabilities: the mean KL divergence from them, with all other tokens as one.
double MeanDivergence(const Golden& golden, std::span<const float> logits);

}  // namespace shoal

#endif  // SHOAL_TESTS_MODEL_GOLDEN_H_
