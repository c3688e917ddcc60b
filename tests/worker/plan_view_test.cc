#include "worker/plan_view.h"

#include "tests/support/status_matchers.h"
#include "tests/support/synthetic_spec.h"

namespace shoal {
namespace {

TEST(ViewPlan, RefusesAPlanThatIsNotWhole) {
  const TempDir dir;
  ASSERT_OK_AND_ASSIGN(const ModelSpec spec, MakeSpec(dir, {.layers = 1}));
  cluster::Plan plan;
  plan.set_context(32);
  plan.set_kv_pages(1);
  plan.set_step_rows(8);
  cluster::Assignment& stage = *plan.add_workers();
  stage.set_incarnation(1);
  stage.set_device_kind("cpu");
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
