#include <string>
#include <vector>

#include "tests/cuda/row_checks.h"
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
TEST(EmulatedRecurrence, NeedsEveryBarrier) { ExpectEveryBarrierNeeded(SomeRecurrenceMatches, 2); }
TEST(EmulatedSampling, NeedsEveryBarrier) { ExpectEveryBarrierNeeded(SomeSamplingMatches, 8); }

TEST(EmulatedAttention, ReplaysOneGraphUntilTheSequenceDoubles) {
  emulator::Configure({});
  const std::unique_ptr<Device> card = OpenCard();
  Bench bench(*card);
  const KvShape shape = {KvType::kF16, 1, 8, 8};
  const KvCache cache = {shape, bench.Put(std::vector<std::byte>(KvPageBytes(shape)))};
  const auto pages = bench.Put(std::vector<int32_t>(64));
  const auto span = bench.Blank<SequenceSpan>(1);
  const View x = View::Dense(bench.Put(std::vector<float>(8)).data, 1, 1, 8);
  const DeviceBytes workspace =
      bench.Blank<std::byte>(AttentionWorkspaceBytes(shape, 1, 1, 2048, 1));
  const auto replays_after = [&](int length) {
    const DeviceSpan<SequenceSpan> now =
        bench.Put(std::vector<SequenceSpan>{{0, 1, length - 1, 0}});
    card->CopyRows(now.as<std::byte>().data, {}, span.as<std::byte>().data, {}, 1,
                   sizeof(SequenceSpan));
    const PagedBatch batch = {span, pages.first((length - 1) / kPageTokens + 1), length};
    card->BeginRecurring();
    card->StoreKv(x, x, batch, cache);
    card->PagedAttention(x, batch, cache, {}, x, workspace);
    card->EndRecurring();
    bench.Get(span);
    return emulator::CountsSoFar().graph_launches;
  };
  EXPECT_EQ(replays_after(513), 0);
  EXPECT_EQ(replays_after(600), 1);
  EXPECT_EQ(replays_after(1024), 2);
  EXPECT_EQ(replays_after(1025), 2);
  EXPECT_TRUE(bench.Healthy());
}

TEST(EmulatedRecurrence, ReplaysOneGraphAtAnyDepthAndInAnySlot) {
  emulator::Configure({});
  const std::unique_ptr<Device> card = OpenCard();
  Bench bench(*card);
  const auto zeros = [&](size_t count) { return bench.Put(std::vector<float>(count)); };
  const auto row = [&](int cols) { return View::Dense(zeros(cols).data, 1, 1, cols); };
  const DeltaShape shape = {1, 1, 8, 8};
  const DeltaRuleBatch operands = {shape,  row(8),   row(8),   row(8), row(1),
                                   row(1), zeros(1), zeros(1), row(8)};
  const auto span = bench.Blank<SequenceSpan>(1);
  const auto slots = bench.Blank<StateSlots>(1);
  const RecurrentBatch batch = {span, slots, zeros(3 * DeltaStateFloats(shape)).data,
                                static_cast<int64_t>(DeltaStateFloats(shape))};
  const auto taps = zeros(8 * 4);
  const KvShape kv = {KvType::kF16, 1, 8, 8};
  const KvCache cache = {kv, bench.Put(std::vector<std::byte>(KvPageBytes(kv)))};
  const auto pages = bench.Put(std::vector<int32_t>(2));
  for (int step = 0; step < 3; ++step) {
    const int position = 1000 << 4 * step;
    const SequenceSpan now = {0, 1, position, -((position - 4) / kPageTokens)};
    const StateSlots moved = {step - 1, step};
    card->Upload(std::as_bytes(std::span(&now, 1)), span.as<std::byte>().data);
    card->Upload(std::as_bytes(std::span(&moved, 1)), slots.as<std::byte>().data);
    card->BeginRecurring();
    card->CausalConv(operands.out, taps, 1, batch, operands.values);
    card->DeltaRule(operands, batch, {});
    card->Gate(operands.betas, GateActivation::kSilu, operands.out);
    card->PagedAttention(operands.queries, {span, pages, position + 1}, cache, {.window = 5},
                         operands.out, {});
    card->EndRecurring();
    bench.Get(span);
    EXPECT_EQ(emulator::CountsSoFar().graph_launches, step);
  }
  EXPECT_TRUE(bench.Healthy());
}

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
