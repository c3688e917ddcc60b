// What a worker takes before it has a plan: for its speed, its links and its self-test.

#include <deque>
#include <iostream>

#include "common/file.h"
#include "tests/cluster/harness.h"
#include "tests/support/synthetic_model.h"

namespace shoal {
namespace {

constexpr int64_t kMiB = 1 << 20;

TEST(PeakMemory, AWorkerWithASmallPartOfTheModelNeverTakesMore) {
  if (!PeaksAreOurOwn()) GTEST_SKIP() << "a tool's memory would be measured";
  const TempDir dir;
  const std::string model = dir.Path("wide.gguf");
  ASSERT_OK(WriteSyntheticModel(
      {.type = DType::kQ4_K,
       .layers = 2,
       .sizes = {.width = 1024, .kv_heads = 4, .experts = 128, .top_k = 8, .expert_ffn = 512}},
      model));
  for (const char* link : {"auto", "grpc"}) {
    TestCluster cluster({"coordinator", model, "--min-workers", "4", "--expert-shards", "4",
                         "--context", "256", "--step-tokens", "32", "--link", link});
    std::deque<Program> workers;
    for (const char* name : {"a", "b", "c", "d"})
      workers.emplace_back(WorkerCommand(cluster.address(), name));
    ASSERT_TRUE(cluster.AwaitReady());
    ASSERT_OK(cluster.client().Generate(RandomRequest(1, 40, 2)));

    const v1::ClusterStatus status = cluster.status();
    ASSERT_EQ(status.workers_size(), 4);
    for (const v1::WorkerStatus& worker : status.workers()) {
      const int64_t planned = worker.total_bytes();
      const int64_t peak = PeakBytes(worker.pid());
      std::cout << absl::StrCat(link, ", ", worker.name(), ": planned ", planned / kMiB,
                                " MiB, peak ", peak / kMiB, " MiB\n");
      EXPECT_LE(peak, planned + kProgramBytes) << worker.name();
    }
  }
}

}  // namespace
}  // namespace shoal
