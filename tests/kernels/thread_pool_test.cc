#include "kernels/cpu/thread_pool.h"

#include <atomic>
#include <chrono>
#include <latch>
#include <string>
#include <thread>
#include <vector>

#include "kernels/cpu/pinning.h"
#include "kernels/cpu/topology.h"
#include "tests/support/status_matchers.h"

namespace shoal {
namespace {

TEST(ThreadPool, RunsEachTaskOnceWhetherHelpersAreAwakeOrAsleep) {
  ASSERT_OK_AND_ASSIGN(const auto pool, cpu::ThreadPool::Start(4));
  for (int job = 0; job < 20000; ++job) {
    if (job % 2000 == 0) std::this_thread::sleep_for(std::chrono::milliseconds(3));
    std::vector<int> runs(job % 23);
    pool->Run(std::ssize(runs), INT64_MAX, [&](int64_t task, int /*thread*/) { ++runs[task]; });
    ASSERT_EQ(runs, std::vector<int>(runs.size(), 1));
  }
}

TEST(ThreadPool, WakesEveryHelper) {
  ASSERT_OK_AND_ASSIGN(const auto pool, cpu::ThreadPool::Start(3));
  std::this_thread::sleep_for(std::chrono::milliseconds(20));
  std::atomic<int> seen = 0;
  const auto deadline = std::chrono::steady_clock::now() + std::chrono::minutes(1);
  pool->Run(3, INT64_MAX, [&](int64_t /*task*/, int thread) {
    seen |= 1 << thread;
    while (seen != 7 && std::chrono::steady_clock::now() < deadline) std::this_thread::yield();
  });
  EXPECT_EQ(seen, 7);
}

TEST(ThreadPool, ASlowThreadKeepsOnlyWhatItHasClaimed) {
  constexpr int kTasks = 256;
  ASSERT_OK_AND_ASSIGN(const auto pool, cpu::ThreadPool::Start(4));
  std::atomic<int> by_others = 0;
  std::atomic<int> by_slow = 0;
  const auto deadline = std::chrono::steady_clock::now() + std::chrono::minutes(1);
  // Its first claim is a third of its stretch.
  constexpr int kClaim = 1 + kTasks / 4 / 3;
  pool->Run(kTasks, INT64_MAX, [&](int64_t /*task*/, int thread) {
    ++(thread == 0 ? by_slow : by_others);
    while (thread == 0 && by_others < kTasks - kClaim &&
           std::chrono::steady_clock::now() < deadline)
      std::this_thread::yield();
  });
  EXPECT_LE(by_slow, kClaim);
}

TEST(Topology, AddsUpTheLastCaches) {
  EXPECT_EQ(cpu::Topology("l3:3(size=1000000) l2:2(size=1000) core:1 pu:1").CacheBytes(), 3000000);
  EXPECT_EQ(cpu::Topology("core:2 pu:1").CacheBytes(), 0);
}

TEST(Topology, GivesOneThreadToEachCore) {
  EXPECT_EQ(cpu::Topology("core:8 pu:2").ThreadsFor(16), 8);
  EXPECT_EQ(cpu::Topology("core:8 pu:2").ThreadsFor(3), 3);
}

TEST(ThreadPinning, PinsOnlyThreadsThatFillTheCpusOrTheirCores) {
  const std::vector<cpu_set_t> host = cpu::Topology("core:3 pu:2").Cores();
  cpu_set_t allowed = {};
  for (int cpu = 0; cpu < 4; ++cpu) CPU_SET(cpu, &allowed);
  EXPECT_EQ(cpu::AffinitiesFor(4, allowed, host).size(), 4);
  EXPECT_TRUE(cpu::AffinitiesFor(3, allowed, host).empty());
  EXPECT_TRUE(cpu::AffinitiesFor(5, allowed, host).empty());
  const std::vector<cpu_set_t> cores = cpu::AffinitiesFor(2, allowed, host);
  ASSERT_EQ(cores.size(), 2);
  for (int cpu = 0; cpu < 4; ++cpu) EXPECT_TRUE(CPU_ISSET(cpu, &cores[cpu / 2]));
}

TEST(ThreadPinning, MovesAHelperOffItsCallersCpu) {
  cpu_set_t allowed;
  ASSERT_EQ(sched_getaffinity(0, sizeof(allowed), &allowed), 0);
  const int threads = CPU_COUNT(&allowed);
  if (threads < 2) GTEST_SKIP() << "needs two CPUs";
  cpu::ThreadPinning pinning(threads);
  std::latch done(1);
  std::vector<std::thread> helpers(threads - 1);
  for (std::thread& helper : helpers) helper = std::thread([&] { done.wait(); });
  for (const cpu_set_t& affinity : cpu::AffinitiesFor(threads, allowed, {})) {
    EXPECT_EQ(sched_setaffinity(0, sizeof(affinity), &affinity), 0);
    pinning.Follow(helpers);
    cpu_set_t taken = affinity;
    for (std::thread& helper : helpers) {
      cpu_set_t own = {};
      pthread_getaffinity_np(helper.native_handle(), sizeof(own), &own);
      EXPECT_EQ(CPU_COUNT(&own), 1);
      CPU_OR(&taken, &taken, &own);
    }
    EXPECT_TRUE(CPU_EQUAL(&taken, &allowed));
  }
  sched_setaffinity(0, sizeof(allowed), &allowed);
  done.count_down();
  for (std::thread& helper : helpers) helper.join();
}

}  // namespace
}  // namespace shoal
