#include "kernels/cpu/thread_pool.h"

#include <atomic>
#include <chrono>
#include <latch>
#include <string>
#include <thread>
#include <vector>

#include "kernels/cpu/seating.h"
#include "tests/support/status_matchers.h"
#include "tests/support/temp_dir.h"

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

TEST(Seating, PinsOnlyThreadsThatFillTheCpusOrTheirCores) {
  const TempDir root;
  cpu_set_t allowed = {};
  for (int cpu = 0; cpu < 4; ++cpu) {
    CPU_SET(cpu, &allowed);
    root.Write(
        "sys/devices/system/cpu/cpu" + std::to_string(cpu) + "/topology/thread_siblings_list",
        cpu % 2 == 0 ? "0,2\n" : "1,3\n");
  }
  EXPECT_EQ(cpu::SeatsFor(4, allowed, root.path()).size(), 4);
  EXPECT_TRUE(cpu::SeatsFor(3, allowed, root.path()).empty());
  EXPECT_TRUE(cpu::SeatsFor(5, allowed, root.path()).empty());
  const std::vector<cpu_set_t> cores = cpu::SeatsFor(2, allowed, root.path());
  ASSERT_EQ(cores.size(), 2);
  for (int cpu = 0; cpu < 4; ++cpu) EXPECT_TRUE(CPU_ISSET(cpu, &cores[cpu % 2]));
}

TEST(Seating, MovesAHelperOffItsCallersCpu) {
  cpu_set_t allowed;
  ASSERT_EQ(sched_getaffinity(0, sizeof(allowed), &allowed), 0);
  const int threads = CPU_COUNT(&allowed);
  if (threads < 2) GTEST_SKIP() << "needs two CPUs";
  cpu::Seating seating(threads);
  std::latch done(1);
  std::vector<std::thread> helpers(threads - 1);
  for (std::thread& helper : helpers) helper = std::thread([&] { done.wait(); });
  for (const cpu_set_t& seat : cpu::SeatsFor(threads, allowed)) {
    EXPECT_EQ(sched_setaffinity(0, sizeof(seat), &seat), 0);
    seating.Follow(helpers);
    cpu_set_t taken = seat;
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
