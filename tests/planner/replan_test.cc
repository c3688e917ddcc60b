// Plans that start from what the workers already hold.

#include <random>

#include "coordinator/planner/patch.h"
#include "coordinator/planner/plan.h"
#include "tests/planner/checks.h"
#include "tests/support/model_shapes.h"
#include "tests/support/status_matchers.h"

namespace shoal {
namespace {

// The experts that a device must load.
int Moved(const std::vector<Slice>& before, const std::vector<Slice>& after) {
  int moved = 0;
  for (size_t i = 0; i < after.size(); ++i) {
    for (const auto& [layer, experts] : after[i].experts) {
      const auto held = before[i].experts.find(layer);
      for (const int expert : experts) {
        moved += held == before[i].experts.end() ||
                 !std::binary_search(held->second.begin(), held->second.end(), expert);
      }
    }
  }
  return moved;
}

double LoadOf(const Slice& slice, const ExpertCounts& counts) {
  double load = 0;
  for (const auto& [layer, experts] : slice.experts) {
    if (!counts.contains(layer)) continue;
    for (const int expert : experts) load += counts.at(layer)[expert];
  }
  return load;
}

double BusiestOverMean(const std::vector<Slice>& slices, const ExpertCounts& counts) {
  double most = 0;
  double sum = 0;
  for (const Slice& slice : slices) {
    most = std::max(most, LoadOf(slice, counts));
    sum += LoadOf(slice, counts);
  }
  return most * slices.size() / sum;
}

TEST(Rebalance, EvensOutShardsAndMovesLittle) {
  std::mt19937 random(1);
  for (const ModelSpec& spec : {SpecOf(kTiny), Qwen30B()}) {
    for (const int shards : {2, 3, 4}) {
      SCOPED_TRACE(shards);
      Rig rig;
      for (int i = 0; i < shards; ++i) rig.devices.push_back(Cpu(64, 50 + 7 * i));
      PlanRequest request{.context = 4096, .split = Split{1, shards}};
      request.held = Plan(spec, rig, request).slices;
      request.counts = SkewedCounts(spec, random);
      for (const auto& [layer, experts] : request.held[0].experts) {
        for (const int expert : experts) request.counts[layer][expert] *= 2;
      }
      ASSERT_GT(BusiestOverMean(request.held, request.counts), 1.2);

      const std::vector<Slice> after = Plan(spec, rig, request).slices;
      EXPECT_LT(BusiestOverMean(after, request.counts), 1.07);
      for (const auto& layer : request.counts) EXPECT_LT(BusiestOverMean(after, {layer}), 1.2);
      EXPECT_LT(Moved(request.held, after),
                spec.layers.size() * spec.first_moe()->experts.size() / 3);
      request.held = after;
      EXPECT_EQ(Moved(after, Plan(spec, rig, request).slices), 0);
    }
  }
}

TEST(Rebalance, EvensOutShardsThatThePlannerChose) {
  std::mt19937 random(3);
  const ModelSpec spec = Qwen30B();
  const Rig rig{{Gpu(4), Cpu(16, 55), Cpu(16, 60), Cpu(16, 65)}};
  PlanRequest request{.context = 8192, .kv_tokens = 8192};
  request.held = Plan(spec, rig, request).slices;
  request.counts = SkewedCounts(spec, random);
  const std::vector<Slice> after = Plan(spec, rig, request).slices;
  EXPECT_EQ(Layers(after[0]), 48);
  EXPECT_LT(BusiestOverMean({after.begin() + 1, after.end()}, request.counts), 1.07);
}

TEST(Rebalance, HotExpertsGoToAGpuThatHasNoCache) {
  std::mt19937 random(2);
  const ModelSpec spec = Qwen30B();
  const Rig rig{{Gpu(12), Cpu(64)}};
  PlanRequest request{.context = 8192, .expert_cache = 0};
  const Placement before = Plan(spec, rig, request);
  request.held = before.slices;
  request.counts = SkewedCounts(spec, random);
  const Placement after = Plan(spec, rig, request);
  EXPECT_EQ(Layers(after.slices[0]), 48);
  EXPECT_GT(LoadOf(after.slices[0], request.counts), 2 * LoadOf(before.slices[0], request.counts));
  request.held = after.slices;
  EXPECT_EQ(Moved(after.slices, Plan(spec, rig, request).slices), 0);
}

TEST(Rebalance, ASpareTakesALostWorkersPlace) {
  const ModelSpec spec = SpecOf(kTiny);
  for (int lost = 0; lost < 4; ++lost) {
    const Rig rig{{Cpu(1), Cpu(1), Cpu(1), Cpu(1)}};
    PlanRequest request{.split = Split{2, 2}};
    request.held = Plan(spec, rig, request).slices;
    request.held.erase(request.held.begin() + lost);
    request.held.emplace_back();
    const Placement plan = Plan(spec, rig, request);
    EXPECT_EQ(Moved(request.held, plan.slices), 16) << lost;
    for (int i = 0; i < 3; ++i) EXPECT_EQ(plan.slices[i].end_layer, request.held[i].end_layer);
  }
}

TEST(Patch, StillExplainsTheModel) {
  ModelSpec spec = SpecOf(kTiny);
  spec.unused_tower = "it is damaged";
  const Placement before = Plan(spec, {{Cpu(8), Cpu(8)}}, {.split = Split{1, 2}});
  ASSERT_OK_AND_ASSIGN(
      const Placement after,
      PatchPlan(spec, {{Cpu(8)}}, {.held = {before.slices[0]}}, before.shape,
                {{before.slices[1], before.footprints[1].total(), false, "gone"}}));
  EXPECT_THAT(after.notes, testing::Contains("The vision tower is not used: it is damaged."));
}

TEST(Patch, CountsTheLinksThatASpareGpuWouldBring) {
  const ModelSpec spec = SpecOf(kTiny);
  const Placement before = Plan(spec, {{Gpu(8), Cpu(8)}}, {.split = Split{1, 2}});
  const std::vector<Slice> held = {before.slices[0], {}, {}};
  const std::vector<LostSlice> lost = {
      {before.slices[1], before.footprints[1].total(), false, "gone"}};
  ASSERT_TRUE(held[0].has_stage());
  // The device that takes the lost shard.
  const auto heir = [&](const Rig& rig) {
    const absl::StatusOr<Placement> plan = PatchPlan(spec, rig, {.held = held}, before.shape, lost);
    EXPECT_OK(plan);
    return !plan.ok() ? -1 : IsSpare(plan->slices[1]) ? 2 : 1;
  };
  const Rig roomy{{Gpu(8), Gpu(8), Cpu(8)}};
  EXPECT_EQ(heir(roomy), 1);
  const Placement linked = *PatchPlan(spec, roomy, {.held = held}, before.shape, lost);
  for (const int gpu : {0, 1}) {
    Rig rig = roomy;
    rig.devices[gpu].memory_bytes = linked.footprints[gpu].total();
    EXPECT_EQ(heir(rig), 1);
    --rig.devices[gpu].memory_bytes;
    EXPECT_EQ(heir(rig), 2);
  }

  // With no link to a GPU, the stage keeps nothing back for NCCL.
  EXPECT_OK(PatchPlan(spec, {{Gpu(0.75)}}, {.held = {held[0]}}, before.shape, lost));
}

TEST(Patch, GivesNoGpuTheExpertsOfTwoStages) {
  const ModelSpec spec = SpecOf(kTiny);
  const Placement before = Plan(spec, {{Gpu(8), Gpu(8)}}, {.split = Split{2, 1}});
  PlanRequest request{.held = before.slices};
  LostSlice lost{};
  for (Slice& stage : request.held) {
    lost.slice.experts.insert(stage.experts.extract(stage.first_layer));
  }
  request.held.resize(4);
  ASSERT_OK_AND_ASSIGN(const Placement plan, PatchPlan(spec, {{Gpu(8), Gpu(8), Gpu(8), Cpu(8)}},
                                                       request, before.shape, {lost}));
  EXPECT_EQ(plan.slices[3].experts, lost.slice.experts);
}

}  // namespace
}  // namespace shoal
