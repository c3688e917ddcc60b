#include "coordinator/planner.h"

#include <random>
#include <set>

#include "tests/support/status_matchers.h"
#include "tests/support/synthetic_spec.h"

namespace shoal {
namespace {

constexpr RunShape kShape{256, 8, KvType::kF16, 16};

TEST(Planner, PlacesEverythingOnceAndWithinEachBudget) {
  const TempDir dir;
  ASSERT_OK_AND_ASSIGN(const ModelSpec spec,
                       MakeSpec(dir, {.architecture = "deepseek2", .layers = 6}));
  std::mt19937 random(1);
  int fitted = 0;
  for (int round = 0; round < 300; ++round) {
    const Split split{1 + static_cast<int>(random() % 6), 1 + static_cast<int>(random() % 4)};
    std::vector<WorkerBudget> workers(split.workers());
    for (WorkerBudget& worker : workers) worker = {"w", (2 + random() % 20) << 20, 2};
    const auto slices = PlanSlices(spec, kShape, split, workers);
    if (!slices.ok()) {
      ASSERT_THAT(slices, FailsWith("does not fit"));
      continue;
    }
    ++fitted;
    int next_layer = 0;
    std::set<std::pair<int, int>> placed;
    for (size_t i = 0; i < workers.size(); ++i) {
      const Slice& slice = (*slices)[i];
      EXPECT_LE(FootprintOf(spec, slice, kShape, 2).total(), workers[i].memory_bytes);
      ASSERT_EQ(slice.has_stage(), i % split.shards == 0);
      if (slice.has_stage()) {
        EXPECT_EQ(std::exchange(next_layer, slice.end_layer), slice.first_layer);
      }
      for (const auto& [layer, experts] : slice.experts) {
        for (const int expert : experts) EXPECT_TRUE(placed.emplace(layer, expert).second);
      }
    }
    EXPECT_EQ(next_layer, 6);
    EXPECT_EQ(placed.size(), 5 * 16);
  }
  EXPECT_GT(fitted, 50);
  EXPECT_LT(fitted, 300);
}

TEST(Planner, GivesMoreLayersToMoreMemory) {
  const TempDir dir;
  ASSERT_OK_AND_ASSIGN(const ModelSpec spec, MakeSpec(dir, {.layers = 8}));
  const std::vector<WorkerBudget> workers = {{"small", 1 << 30}, {"large", uint64_t{3} << 30}};
  ASSERT_OK_AND_ASSIGN(const std::vector<Slice> slices, PlanSlices(spec, kShape, {2, 1}, workers));
  EXPECT_EQ(slices[0].end_layer, 2);
}

TEST(Planner, RefusesASplitThatTheModelCannotHave) {
  const TempDir dir;
  ASSERT_OK_AND_ASSIGN(const ModelSpec moe, MakeSpec(dir, {}));
  EXPECT_THAT(CheckSplit(moe, {5, 1}), FailsWith("this model's 4 layers"));
  EXPECT_THAT(CheckSplit(moe, {1, 17}), FailsWith("this model's 16 experts"));
  ASSERT_OK_AND_ASSIGN(const ModelSpec dense, MakeSpec(dir, {.architecture = "llama"}));
  EXPECT_THAT(CheckSplit(dense, {1, 2}), FailsWith("this model is dense"));
}

}  // namespace
}  // namespace shoal
