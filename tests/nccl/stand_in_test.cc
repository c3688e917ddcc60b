#include <gmock/gmock.h>
#include <gtest/gtest.h>
#include <nccl.h>

#include <array>
#include <cstdlib>
#include <deque>
#include <thread>

#include "tests/emulator/emulator.h"

namespace shoal {
namespace {

using testing::HasSubstr;

constexpr int kCards = 3;
constexpr size_t kBytes = 3 << 20;

ncclConfig_t NonBlocking() {
  ncclConfig_t config = NCCL_CONFIG_INITIALIZER;
  config.blocking = 0;
  config.maxCTAs = 1;
  return config;
}

class StandInTest : public testing::Test {
 protected:
  struct End {
    int peer = 0;
    ncclComm_t comm = nullptr;
    cudaStream_t stream = nullptr;
    char* out = nullptr;  // Filled with its card's number.
    char* in = nullptr;
  };

  StandInTest() {
    setenv("NCCL_RAS_ENABLE", "0", 1);
    emulator::Configure({.cards = std::vector(kCards, 86)});
  }

  // The ends of a new communicator, polled until they have joined.
  std::array<End*, 2> Connect(int card, int other_card) {
    ncclUniqueId id;
    EXPECT_EQ(ncclGetUniqueId(&id), ncclSuccess);
    std::array<End*, 2> pair{};
    for (const int rank : {0, 1}) {
      End& end = *(pair[rank] = &ends_.emplace_back(End{1 - rank}));
      const int own_card = rank == 0 ? card : other_card;
      cudaSetDevice(own_card);
      cudaStreamCreateWithFlags(&end.stream, cudaStreamNonBlocking);
      cudaMalloc(&end.out, kBytes);
      cudaMalloc(&end.in, kBytes);
      cudaMemsetAsync(end.out, own_card, kBytes, end.stream);
      ncclConfig_t config = NonBlocking();
      EXPECT_EQ(ncclCommInitRankConfig(&end.comm, 2, id, rank, &config), ncclInProgress);
      Poll();
      EXPECT_EQ(StateOf(end) == ncclInProgress, rank == 0);
    }
    return pair;
  }

  // The same, with both directions' connections made.
  std::array<End*, 2> Warm(int card, int other_card) {
    const std::array<End*, 2> pair = Connect(card, other_card);
    for (End* end : pair) {
      ncclGroupStart();
      Send(*end);
      Receive(*end);
      EXPECT_EQ(ncclGroupEnd(), ncclInProgress);
    }
    Poll();
    return pair;
  }

  static ncclResult_t Send(const End& end, size_t count = kBytes, ncclDataType_t type = ncclUint8) {
    return ncclSend(end.out, count, type, end.peer, end.comm, end.stream);
  }
  static ncclResult_t Receive(const End& end, size_t count = kBytes) {
    return ncclRecv(end.in, count, ncclUint8, end.peer, end.comm, end.stream);
  }
  static ncclResult_t StateOf(const End& end) {
    ncclResult_t state = ncclSuccess;
    ncclCommGetAsyncError(end.comm, &state);
    return state;
  }
  static bool Idle(const End& end) { return cudaStreamQuery(end.stream) == cudaSuccess; }

  // Long enough for all that can happen. False if any end has failed.
  bool Poll() {
    bool failed = false;
    for (int turn = 0; turn < 20; ++turn) {
      for (const End& end : ends_) {
        const ncclResult_t state = StateOf(end);
        failed |= state != ncclSuccess && state != ncclInProgress;
        Idle(end);
      }
    }
    return !failed;
  }

  // The stand-in's cards outlive a test, and a kernel left on one would hold up the next test's.
  void TearDown() override {
    std::vector<std::jthread> aborts;
    aborts.reserve(ends_.size());
    for (const End& end : ends_) aborts.emplace_back([&end] { ncclCommAbort(end.comm); });
  }

  std::deque<End> ends_;
};

TEST_F(StandInTest, AGroupGoesBothWaysAtOnce) {
  const auto [a, b] = Warm(1, 2);
  ASSERT_TRUE(Poll() && Idle(*a) && Idle(*b));
  std::string received(kBytes, 0);
  cudaMemcpyAsync(received.data(), a->in, kBytes, cudaMemcpyDeviceToHost, a->stream);
  EXPECT_TRUE(received == std::string(kBytes, 2));
}

TEST_F(StandInTest, ASendIsLaunchedLateAndWaitsForItsReceive) {
  const auto [a, b] = Warm(0, 1);
  EXPECT_EQ(Send(*a, 1), ncclInProgress);
  EXPECT_TRUE(Idle(*a)) << "an event recorded now would come before it";
  EXPECT_EQ(Send(*a, 1), ncclInvalidArgument);
  EXPECT_THAT(ncclGetLastError(nullptr), HasSubstr("still in progress"));
  ASSERT_TRUE(Poll());
  EXPECT_FALSE(Idle(*a));
  Receive(*b, 1);
  ASSERT_TRUE(Poll());
  EXPECT_TRUE(Idle(*a));
}

TEST_F(StandInTest, AFirstCallWaitsForThePeerToConnect) {
  const auto [a, b] = Connect(0, 1);
  Poll();
  Send(*a);
  Poll();
  EXPECT_EQ(StateOf(*a), ncclInProgress);
  Receive(*b);
  Poll();
  EXPECT_EQ(StateOf(*a), ncclSuccess);
}

TEST_F(StandInTest, RefusesAnotherCountOrType) {
  for (const auto& [count, type] : {std::pair(7, ncclUint8), {8, ncclInt8}}) {
    const auto [a, b] = Warm(0, 1);
    Send(*a, count, type);
    Receive(*b, 8);
    Poll();
    EXPECT_EQ(StateOf(*a), ncclInvalidUsage);
    EXPECT_EQ(StateOf(*b), ncclInvalidUsage);
    EXPECT_THAT(ncclGetLastError(nullptr), HasSubstr("differ in count or type"));
  }
}

TEST_F(StandInTest, FailsOnTwoSendsThatFaceEachOther) {
  const auto [a, b] = Warm(0, 1);
  Send(*a);
  Send(*b);
  EXPECT_FALSE(Poll());
  EXPECT_THAT(ncclGetLastError(nullptr), HasSubstr("deadlock"));
}

TEST_F(StandInTest, FailsOnACycleOfCommunicatorsButNotOnAChain) {
  std::vector<std::array<End*, 2>> ring;
  ring.reserve(kCards);
  for (int card = 0; card < kCards; ++card) ring.push_back(Warm(card, (card + 1) % kCards));
  for (const auto& [from, to] : ring) {
    EXPECT_TRUE(Poll());
    Send(*from);
  }
  EXPECT_FALSE(Poll());
  EXPECT_THAT(ncclGetLastError(nullptr), HasSubstr("deadlock: this card waits"));
}

TEST_F(StandInTest, FailsOnAnAbortBesideAnotherCommunicatorsKernel) {
  End& stuck = *Warm(0, 1)[0];
  End& idle = *Warm(0, 2)[0];
  Send(stuck);
  Poll();
  EXPECT_EQ(ncclCommAbort(std::exchange(idle.comm, nullptr)), ncclInvalidUsage);
  EXPECT_THAT(ncclGetLastError(nullptr), HasSubstr("deadlock: an abort"));
  EXPECT_EQ(ncclCommAbort(std::exchange(stuck.comm, nullptr)), ncclSuccess);
  EXPECT_TRUE(Idle(stuck));
}

TEST_F(StandInTest, RefusesBadArguments) {
  const auto [a, b] = Warm(0, 1);
  char on_host = 0;
  EXPECT_EQ(ncclSend(&on_host, 1, ncclUint8, 1, a->comm, a->stream), ncclInvalidArgument);
  EXPECT_EQ(ncclSend(b->out, 1, ncclUint8, 1, a->comm, a->stream), ncclInvalidArgument);
  EXPECT_EQ(ncclSend(a->out, 1, ncclUint8, 0, a->comm, a->stream), ncclInvalidArgument);
  EXPECT_EQ(Send(*a, kBytes + 1), ncclInvalidArgument);
  EXPECT_EQ(ncclGroupEnd(), ncclInvalidUsage);

  ncclUniqueId id;
  ncclGetUniqueId(&id);
  const auto refusal = [&](ncclConfig_t config) {
    ncclComm_t comm = nullptr;
    EXPECT_EQ(ncclCommInitRankConfig(&comm, 2, id, 0, &config), ncclInvalidArgument);
    return std::string(ncclGetLastError(nullptr));
  };
  ncclConfig_t config = NCCL_CONFIG_INITIALIZER;
  EXPECT_THAT(refusal({}), HasSubstr("uninitialized"));
  EXPECT_THAT(refusal(config), HasSubstr("blocking"));
  config.blocking = 0;
  EXPECT_THAT(refusal(config), HasSubstr("maxCTAs"));
  unsetenv("NCCL_RAS_ENABLE");
  EXPECT_THAT(refusal(NonBlocking()), HasSubstr("RAS"));
}

TEST_F(StandInTest, RefusesTwoRanksOnOneCard) {
  Connect(0, 0);
  EXPECT_FALSE(Poll());
  EXPECT_THAT(ncclGetLastError(nullptr), HasSubstr("one card"));
}

}  // namespace
}  // namespace shoal
