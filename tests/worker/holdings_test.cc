#include "worker/holdings.h"

#include "kernels/open_device.h"
#include "tests/support/status_matchers.h"
#include "tests/support/synthetic_spec.h"
#include "tests/support/whole_model.h"
#include "worker/plan_view.h"

namespace shoal {
namespace {

constexpr RunShape kShape{100, 7, KvType::kF16, 33};

// Returns the bytes read from the model's files.
uint64_t Apply(Holdings& holdings, const Slice& slice) {
  uint64_t read = 0;
  EXPECT_OK(holdings.Apply(slice, kShape, [&](uint64_t bytes) {
    read = bytes;
    return true;
  }));
  return read;
}

uint64_t FileBytes(const FfnTensors& ffn) {
  return 3 * FileRowBytes(ffn.gate.file_type, ffn.gate.cols) * ffn.gate.rows;
}

TEST(Holdings, AllocatesExactlyWhatWasPlanned) {
  const TempDir dir;
  ASSERT_OK_AND_ASSIGN(const auto device, OpenDevice({.threads = 2}));
  for (const char* architecture : kSyntheticArchitectures) {
    ASSERT_OK_AND_ASSIGN(const ModelSpec spec,
                         MakeSpec(dir, {.architecture = architecture, .legacy_mla = true}));
    ASSERT_OK_AND_ASSIGN(const auto source, OpenLocalWeights(spec));
    Holdings holdings(spec, *source, *device);
    for (const Slice& slice : {WholeLayers(spec, 0, 4), WholeLayers(spec, 2, 4), Slice{0, 2},
                               Slice{.experts = WholeLayers(spec, 1, 3).experts}, Slice{}}) {
      Apply(holdings, slice);
      const Footprint planned = FootprintOf(spec, slice, kShape, 2);
      EXPECT_EQ(holdings.allocated().weights, planned.weights) << architecture;
      EXPECT_EQ(holdings.allocated().kv, planned.kv) << architecture;
      EXPECT_EQ(holdings.allocated().scratch, planned.scratch) << architecture;
    }
  }
}

TEST(Holdings, AppliesAPlanAsADifference) {
  const TempDir dir;
  ASSERT_OK_AND_ASSIGN(const ModelSpec spec, MakeSpec(dir, {}));
  ASSERT_OK_AND_ASSIGN(const auto source, OpenLocalWeights(spec));
  ASSERT_OK_AND_ASSIGN(const auto device, OpenDevice({}));
  const uint64_t expert_bytes = FileBytes(spec.first_moe()->experts[0]);
  Holdings holdings(spec, *source, *device);
  EXPECT_EQ(Apply(holdings, {.experts = {{1, {0, 5}}, {2, {3}}}}), 3 * expert_bytes);
  EXPECT_EQ(Apply(holdings, {.experts = {{1, {4, 5}}, {2, {3}}}}), expert_bytes);
  const std::byte* moved = holdings.expert_slots(1).data[5];
  EXPECT_EQ(holdings.expert_slots(1).data[0], nullptr);

  Holdings fresh(spec, *source, *device);
  Apply(fresh, holdings.slice());
  const size_t slot_bytes = spec.first_moe()->experts[0].shape().slot_bytes();
  EXPECT_TRUE(std::equal(moved, moved + slot_bytes, fresh.expert_slots(1).data[5]));
  EXPECT_EQ(holdings.weights_digest(), fresh.weights_digest());

  const uint64_t one_layer = Apply(holdings, {1, 2});
  const std::byte* kv = holdings.kv(1).pages.data;
  EXPECT_EQ(Apply(holdings, {1, 2}), 0);
  EXPECT_EQ(Apply(holdings, {1, 3}), one_layer);
  EXPECT_EQ(holdings.kv(1).pages.data, kv);
}

TEST(Holdings, GoesOnFromALoadThatWasCutShort) {
  const TempDir dir;
  ASSERT_OK_AND_ASSIGN(const ModelSpec spec, MakeSpec(dir, {}));
  ASSERT_OK_AND_ASSIGN(const auto source, OpenLocalWeights(spec));
  ASSERT_OK_AND_ASSIGN(const auto device, OpenDevice({}));
  const Slice whole = WholeLayers(spec, 0, 4);
  Holdings fresh(spec, *source, *device);
  const uint64_t total = Apply(fresh, whole);
  for (const double share : {0.3, 0.9, 0.999}) {
    Holdings holdings(spec, *source, *device);
    EXPECT_THAT(
        holdings.Apply(whole, kShape, [&](uint64_t bytes) { return bytes < share * total; }),
        FailsWith("cancelled"));
    EXPECT_LT(Apply(holdings, whole), total);
    EXPECT_EQ(holdings.weights_digest(), fresh.weights_digest());
  }
}

TEST(ViewPlan, RefusesAPlanThatIsNotWhole) {
  const TempDir dir;
  ASSERT_OK_AND_ASSIGN(const ModelSpec spec, MakeSpec(dir, {.layers = 1}));
  cluster::Plan plan;
  plan.set_context(32);
  plan.set_kv_pages(1);
  plan.set_step_rows(8);
  cluster::Assignment& stage = *plan.add_workers();
  stage.set_incarnation(1);
  stage.set_end_layer(2);
  EXPECT_THAT(ViewPlan(plan, spec, 1), FailsWith("outside the model"));
  stage.set_end_layer(1);
  EXPECT_THAT(ViewPlan(plan, spec, 1), FailsWith("no owner"));
  cluster::LayerExperts& shard = *plan.add_workers()->add_experts();
  for (int expert = 0; expert < 16; ++expert) shard.add_experts(expert);
  EXPECT_EQ(ViewPlan(plan, spec, 1)->shards.size(), 1);
  stage.add_experts()->add_experts(3);
  EXPECT_THAT(ViewPlan(plan, spec, 1), FailsWith("two owners"));
  shard.add_experts(16);
  EXPECT_THAT(ViewPlan(plan, spec, 1), FailsWith("cannot hold"));
}

}  // namespace
}  // namespace shoal
