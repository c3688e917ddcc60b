#include "tests/kernels/harness.h"
#include "tests/kernels/sparse_cases.h"

namespace shoal {
namespace {

using SparseTest = DeviceTest;

TEST_F(SparseTest, AgreesWithDoublesHoweverRowsAreBatched) {
  for (const SparseCase& c : SparseCases()) {
    SCOPED_TRACE(c.depth);
    const std::vector<float> whole =
        OnEveryDevice([&](Device& device) { return c.Run(device, c.rows).value(); });
    const std::vector<double> expected = c.Exact();
    ASSERT_EQ(whole.size(), expected.size());
    for (size_t i = 0; i < whole.size(); ++i) ASSERT_NEAR(whole[i], expected[i], 2e-5) << i;
    for (const int chunk : {1, 4})
      ASSERT_TRUE(SameBits(c.Run(*devices_.back(), chunk).value(), whole)) << chunk;
  }
  ExpectDigest(0x3df145041d7d5752);
}

}  // namespace
}  // namespace shoal
