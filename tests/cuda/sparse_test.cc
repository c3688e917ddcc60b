#include "tests/cuda/device_arrays.h"
#include "tests/kernels/harness.h"
#include "tests/kernels/sparse_cases.h"

namespace shoal {
namespace {

TEST(CudaSparseAttention, IsCloseToDoublesAndTheSameHoweverRowsAreBatched) {
  constexpr float kTolerance =
      SparseCase::kSharpness * 0x1p-11F * 3.5F;  // As in attention_test.cc.
  const std::unique_ptr<Device> card = OpenCard();
  for (const SparseCase& c : SparseCases()) {
    SCOPED_TRACE(c.depth);
    const std::vector<float> whole = c.Run(*card, c.rows).value();
    const std::vector<double> expected = c.Exact();
    ASSERT_EQ(whole.size(), expected.size());
    for (size_t i = 0; i < whole.size(); ++i) ASSERT_NEAR(whole[i], expected[i], kTolerance) << i;
    ASSERT_TRUE(SameBits(c.Run(*card, c.rows > 10 ? 7 : 1).value(), whole));
  }
}

}  // namespace
}  // namespace shoal
