#ifndef SHOAL_TESTS_KERNELS_SPARSE_CASES_H_
#define SHOAL_TESTS_KERNELS_SPARSE_CASES_H_

#include <vector>

#include "absl/status/statusor.h"
#include "kernels/api/device.h"

namespace shoal {

// The choice of entries and attention to them on seeded inputs, run through the Device interface
// alone. Index scores are small whole numbers, so that they are exact and many tie.
struct SparseCase {
  // The deviation of attention's scores.
  static constexpr float kSharpness = 3;

  // Each call has `chunk` rows, as two sequences that share their pages.
  absl::StatusOr<std::vector<float>> Run(Device& device, int chunk) const;
  // In doubles, by sorting.
  std::vector<double> Exact() const;

  KvShape shape;
  int heads = 0;
  int group = 0;
  int budget = 0;  // Zero for no indexer.
  int depth = 0;   // Of the first row.
  int rows = 0;
  int window = 0;  // With one come sinks.
  int index_heads = 3;
  int index_dim = 16;
};

// With the makers' budgets, and rows that cross budgets, groups, pages and tiles.
std::vector<SparseCase> SparseCases();

}  // namespace shoal

#endif  // SHOAL_TESTS_KERNELS_SPARSE_CASES_H_
