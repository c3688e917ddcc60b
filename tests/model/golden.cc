#include "tests/model/golden.h"

#include <algorithm>
#include <cmath>
#include <limits>
#include <numeric>

#include "common/file.h"
#include "common/rounding.h"
#include "common/status_macros.h"

namespace shoal {
namespace {

template <typename T>
std::vector<T> TakeUpTo(size_t count, absl::string_view& bytes) {
  std::vector<T> values(std::min(count, bytes.size() / sizeof(T)));
  bytes.remove_prefix(
      bytes.copy(reinterpret_cast<char*>(values.data()), values.size() * sizeof(T)));
  return values;
}

}  // namespace

absl::StatusOr<Golden> ReadGolden(const std::string& path) {
  SHOAL_ASSIGN_OR_RETURN(const std::string file, ReadFile(path));
  absl::string_view bytes = file;
  std::vector<int32_t> shape = TakeUpTo<int32_t>(2, bytes);
  shape.resize(2);
  const size_t count = size_t{1} * shape[0] * shape[1];
  Golden golden{TakeUpTo<int32_t>(shape[0], bytes), shape[1], TakeUpTo<float>(count, bytes),
                TakeUpTo<int32_t>(count, bytes)};
  if (count == 0 || golden.values.size() != count) return absl::DataLossError(path + " is cut off");
  return golden;
}

double RelativeError(const Golden& golden, std::span<const float> logits) {
  const size_t vocab = logits.size() / golden.tokens.size();
  std::vector<double> errors;
  for (size_t position = 0; position < golden.tokens.size(); ++position) {
    const auto expected =
        std::span(golden.values).subspan(position * golden.columns, golden.columns);
    const double mean = std::accumulate(expected.begin(), expected.end(), 0.0) / golden.columns;
    double spread = 0;
    double error = 0;
    for (int id = 0; id < golden.columns; ++id) {
      spread += std::pow(expected[id] - mean, 2);
      error += std::pow(expected[id] - logits[position * vocab + id], 2);
    }
    if (std::isnan(error)) return std::numeric_limits<double>::infinity();
    errors.push_back(std::sqrt(error / spread));
  }
  std::sort(errors.begin(), errors.end());
  return errors[CeilDiv<size_t>(errors.size() * 95, 100) - 1];
}

double MeanDivergence(const Golden& golden, std::span<const float> logits) {
  constexpr double kLeastRest = 1e-6;  // Below this, rounding decides what the columns leave over.
  const size_t vocab = logits.size() / golden.tokens.size();
  double total = 0;
  for (size_t position = 0; position < golden.tokens.size(); ++position) {
    const auto row = logits.subspan(position * vocab, vocab);
    double sum = 0;
    for (const double logit : row) sum += std::exp(logit);
    double expected_rest = 1;
    double actual_rest = 1;
    for (size_t i = position * golden.columns; i < (position + 1) * golden.columns; ++i) {
      const double expected = golden.values[i];
      const double actual = row[golden.ids[i]] - std::log(sum);
      total += std::exp(expected) * (expected - actual);
      expected_rest -= std::exp(expected);
      actual_rest -= std::exp(actual);
    }
    expected_rest = std::max(expected_rest, kLeastRest);
    total += expected_rest * std::log(expected_rest / std::max(actual_rest, kLeastRest));
  }
  return total / static_cast<double>(golden.tokens.size());
}

}  // namespace shoal
