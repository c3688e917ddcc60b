#include <string>
#include <vector>

#include "tests/cuda/rows/checks.h"
#include "tests/emulator/emulator.h"

namespace shoal {
namespace {

using Check = testing::AssertionResult (*)(Device& card);

void ExpectEveryBarrierNeeded(Check check, size_t barriers) {
  emulator::Configure({});
  ASSERT_TRUE(check(*OpenCard()));
  const std::vector<std::string> lines = emulator::BarriersReached();
  EXPECT_EQ(lines.size(), barriers);
  for (size_t i = 0; i < lines.size(); ++i) {
    emulator::Configure({.drop_barrier = static_cast<int>(i) + 1});
    EXPECT_FALSE(check(*OpenCard())) << lines[i];
  }
  emulator::Configure({});
}

TEST(EmulatedRows, NeedEveryBarrier) { ExpectEveryBarrierNeeded(SomeRowsMatch, 6); }
TEST(EmulatedAttention, NeedsEveryBarrier) { ExpectEveryBarrierNeeded(SomeAttentionMatches, 4); }
TEST(EmulatedSampling, NeedsEveryBarrier) { ExpectEveryBarrierNeeded(SomeSamplingMatches, 8); }

// They differ in shared memory, and 7.5 in its products and copies.
TEST(EmulatedAttention, RunsOnOtherGenerations) {
  for (const int capability : {75, 90}) {
    emulator::Configure({.cards = {capability}});
    EXPECT_TRUE(SomeAttentionMatches(*OpenCard())) << capability;
  }
  emulator::Configure({});
}

}  // namespace
}  // namespace shoal
