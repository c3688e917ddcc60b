#include "tests/cuda/offload_fixture.h"
#include "tests/emulator/emulator.h"
#include "worker/forward/layer_ops.h"

namespace shoal {
namespace {

class OffloadFaults : public OffloadTest {
  void ResetCard() override { emulator::Configure({}); }
};
INSTANTIATE_TEST_SUITE_P(One, OffloadFaults, testing::Values("qwen3moe"),
                         [](const auto& info) { return info.param; });

TEST_P(OffloadFaults, ARepeatedTokenEndsUpOnTheCard) {
  ASSERT_OK(Apply({.cached = 2 * kLayers}));
  ASSERT_OK(Run({steps_[0]}));
  for (int round = 0; round < 8; ++round) {
    card().runner().usage() = {};
    ASSERT_OK_AND_ASSIGN(const std::vector<std::string> results, Run({steps_[1]}));
    EXPECT_TRUE(results[0] == on_the_card_[1]);
    ASSERT_OK(PollUntil([&] { return card().role().LongestSleep() > absl::Milliseconds(1); }));
  }
  EXPECT_EQ(usage().cache_hits, 2 * kLayers);
  EXPECT_EQ(usage().cache_misses, 0);
}

TEST_P(OffloadFaults, ATokenDoesNotWaitForAnUpload) {
  emulator::SetBusRate(1);
  ASSERT_OK(Apply({.cached = 9}));
  ASSERT_OK(PollUntil([&] { return usage().cached_bytes > 0; }));
  ASSERT_OK_AND_ASSIGN(const std::vector<std::string> results, Run(steps_));
  EXPECT_TRUE(results == on_the_card_);
  EXPECT_EQ(usage().cache_hits, 0);
  emulator::SetBusRate(0);
}

TEST_P(OffloadFaults, AShardMayDieInTheMiddleOfAnUpload) {
  for (const Room& room : {Room{.cached = 9}, {.wave = 2, .streamed = 1}}) {
    Start();
    ASSERT_OK(Apply(room));
    emulator::SetBusRate(1);
    emulator::BeginTraffic();
    // It leaves the card waiting in the mailbox, or for a wave.
    card().Post(room.cached > 0 ? Chunk(1, 0, 1, 0) : steps_[0]);
    if (room.cached > 0) {
      ASSERT_OK(
          PollUntil([&] { return card().role().device_is_held() && usage().cached_bytes > 0; }));
    } else {
      ASSERT_OK(PollUntil([&] { return usage().streamed_bytes > 0; }));
    }
    workers_[1].reset();
    EXPECT_EQ(emulator::EndTraffic().uploaded_bytes, 0);
    emulator::SetBusRate(0);
    ASSERT_OK(Apply(room));
    ASSERT_OK_AND_ASSIGN(const std::vector<std::string> results, Run(steps_));
    EXPECT_TRUE(results == on_the_card_);
  }
}

TEST_P(OffloadFaults, TheCardWaitsForASilentShardOnlySoLong) {
  ASSERT_OK(Apply({.fixed = 4}));
  ModelRunner& runner = card().runner();
  ASSERT_OK_AND_ASSIGN(const auto host,
                       HostExperts::Create(runner, {.patience = absl::Milliseconds(20)}));
  const ExpertBatch batch = ExpertBatchOf(runner, 0, 1, runner.scratch().batches[0]);
  host->BeginCalls(2);
  for (int call = 0; call < 2; ++call) {
    host->Post(0, batch);
    host->Collect(0, batch);
  }
  ASSERT_OK(runner.device().Wait(runner.device().Record(), kDeviceTimeout));
  EXPECT_THAT(host->EndCalls(), FailsWith("did not answer the card within 20ms"));
}

}  // namespace
}  // namespace shoal
