// The emulator is worth only what it catches.

#include "tests/emulator/emulator.h"

#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <numeric>
#include <random>

#include "common/status_macros.h"
#include "kernels/arithmetic.h"
#include "kernels/cuda/stream_queue.h"
#include "tests/emulator/faulty_kernels.h"

namespace shoal::emulator {
namespace {

using testing::ElementsAre;
using testing::HasSubstr;
using Words = std::vector<uint32_t>;

// Runs `launch` on a copy of `words` in device memory, and returns them afterwards.
absl::StatusOr<Words> RunOn(const Settings& settings, Words words,
                            const std::function<void(cuda::Queue&, uint32_t*)>& launch) {
  Configure(settings);
  cuda::CardState state(0);
  cuda::StreamQueue queue({settings.cards[0], 1, 99 << 10}, state);
  const size_t bytes = words.size() * sizeof(uint32_t);
  void* data = nullptr;
  state.Check(cudaMalloc(&data, bytes), "allocate");
  state.Check(cudaMemcpyAsync(data, words.data(), bytes, cudaMemcpyHostToDevice, queue.Flush()),
              "upload");
  launch(queue, static_cast<uint32_t*>(data));
  state.Check(cudaMemcpyAsync(words.data(), data, bytes, cudaMemcpyDeviceToHost, queue.Flush()),
              "download");
  cudaFree(data);
  SHOAL_RETURN_IF_ERROR(state.status());
  return words;
}

// "right", "wrong", or the error.
std::string Outcome(Mistake mistake, const Settings& settings = {},
                    const cuda::LaunchShape& shape = {1, kReversedWords, 4 * kReversedWords}) {
  Words words(kReversedWords);
  std::iota(words.begin(), words.end(), 0);
  const absl::StatusOr<Words> result =
      RunOn(settings, words,
            [&](cuda::Queue& queue, uint32_t* data) { Reverse(queue, shape, mistake, data); });
  if (!result.ok()) return std::string(result.status().message());
  return *result == Words(words.rbegin(), words.rend()) ? "right" : "wrong";
}

TEST(Emulator, CatchesMistakesInKernels) {
  for (const auto& [mistake, outcome] :
       {std::pair(Mistake::kReadPastEnd, "out of bounds"),
        {Mistake::kMisaligned, "misaligned"},
        {Mistake::kPastSharedMemory, "beyond shared memory"},
        {Mistake::kDivergentBarrier, "different calls of __syncthreads"},
        {Mistake::kMaskWithoutSelf, "leaves out its own lane"},
        {Mistake::kLaneMissesShuffle, "deadlock"},
        {Mistake::kPartialMma, "all 32 lanes"},
        {Mistake::kCopyNotAwaited, "wrong"},
        {Mistake::kSharedNotWritten, "wrong"},
        {Mistake::kNone, "right"}}) {
    EXPECT_THAT(Outcome(mistake), HasSubstr(outcome));
  }
}

TEST(Emulator, ShowsAMissingBarrierWithAnySeed) {
  for (uint64_t seed = 0; seed < 20; ++seed) {
    EXPECT_EQ(Outcome(Mistake::kNone, {.cards = {seed % 2 ? 75 : 86}, .seed = seed}), "right");
    EXPECT_EQ(Outcome(Mistake::kNone, {.seed = seed, .drop_barrier = 1}), "wrong");
  }
  EXPECT_THAT(BarriersReached(), ElementsAre(HasSubstr("faulty_kernels.cu:")));
}

TEST(Emulator, ChecksLaunchLimits) {
  EXPECT_THAT(Outcome(Mistake::kNone, {}, {1, 1025}), HasSubstr("invalid configuration"));
  EXPECT_THAT(Outcome(Mistake::kNone, {}, {{1, 65536}, 32}), HasSubstr("invalid configuration"));
  EXPECT_EQ(Outcome(Mistake::kNone, {}, {1, kReversedWords, 99 << 10}), "right");
  EXPECT_THAT(Outcome(Mistake::kNone, {}, {1, kReversedWords, 100 << 10}),
              HasSubstr("invalid argument"));
  EXPECT_THAT(Outcome(Mistake::kNone, {.cards = {75}}, {1, kReversedWords, 65 << 10}),
              HasSubstr("invalid argument"));
}

TEST(Emulator, ExchangesBetweenLanes) {
  const Words results = RunOn({}, Words(32 * kLaneResults), ExchangeLanes).value();
  const auto lane = [&](int i) {
    return Words(&results[i * kLaneResults], results.data() + (i + 1) * kLaneResults);
  };
  EXPECT_THAT(lane(0), ElementsAre(3, 0, 3, 5, 0x22222222, 0xff));
  EXPECT_THAT(lane(14), ElementsAre(11, 11, 14, 11, 0x22222222, 0xff00));
  EXPECT_THAT(lane(17), ElementsAre(19, 17, 20, 20, 0x22222222, 0xff0000));
}

TEST(Emulator, MultipliesMatricesOnEveryGeneration) {
  std::mt19937 random(1);
  for (const Numbers numbers : {Numbers::kS8, Numbers::kF16, Numbers::kBf16}) {
    const int depth = numbers == Numbers::kS8 ? 32 : 16;
    const int bits = 256 / depth;
    // Sixteen rows of a, eight of b, and then c.
    Words words(24 * 8 + 128);
    std::vector<int> values(24 * depth);
    for (int i = 0; i < values.size(); ++i) {
      values[i] = static_cast<int>(random() % 256) - 128;
      const uint32_t code = numbers == Numbers::kS8    ? values[i] & 0xff
                            : numbers == Numbers::kF16 ? FloatToHalf(values[i])
                                                       : FloatToBf16(values[i]);
      words[i * bits / 32] |= code << i * bits % 32;
    }
    std::iota(words.begin() + 192, words.end(), 0);
    Words expected = words;
    for (int i = 0; i < 128; ++i) {
      for (int k = 0; k < depth; ++k)
        expected[192 + i] += values[i / 8 * depth + k] * values[(16 + i % 8) * depth + k];
    }
    for (const int capability : {75, 86}) {
      EXPECT_EQ(RunOn({.cards = {capability}}, words,
                      [&](cuda::Queue& queue, uint32_t* data) {
                        Multiply(queue, numbers, data, data + 128, data + 192);
                      })
                    .value(),
                expected)
          << capability;
    }
  }
}

TEST(Emulator, RunsOnlyWhatIsWaitedFor) {
  Configure({});
  cuda::CardState state(0);
  const cuda::OwnedStream streams[] = {state.MakeStream(), state.MakeStream(), state.MakeStream()};
  const cuda::OwnedEvent event = state.MakeEvent();
  int polls[3] = {};
  const auto queue = [&](int i) {
    ShoalEmulatorEnqueue(
        streams[i].get(), [](void* count) { return +(++*static_cast<int*>(count) >= 1); },
        &polls[i]);
  };
  queue(0);
  cudaEventRecord(event.get(), streams[0].get());
  queue(0);
  queue(1);
  cudaStreamWaitEvent(streams[2].get(), event.get());
  queue(2);
  EXPECT_THAT(polls, ElementsAre(0, 0, 0));
  EXPECT_EQ(cudaStreamSynchronize(streams[2].get()), cudaSuccess);
  EXPECT_THAT(polls, ElementsAre(1, 0, 1));
}

TEST(EmulatorDeathTest, KeepsTheHostOutOfDeviceMemory) {
  Configure({});
  void* data = nullptr;
  ASSERT_EQ(cudaMalloc(&data, 100), cudaSuccess);
  EXPECT_EQ(ShoalEmulatorCardOf(data, 100), 0);
  EXPECT_EQ(ShoalEmulatorCardOf(data, 101), -1);
  EXPECT_DEATH(*static_cast<volatile char*>(data) = 1, "the host touched device memory");
  cudaFree(data);
}

}  // namespace
}  // namespace shoal::emulator
