#include <deque>
#include <filesystem>
#include <future>
#include <iostream>
#include <numeric>

#include "absl/strings/match.h"
#include "absl/strings/str_join.h"
#include "common/file.h"
#include "common/status_macros.h"
#include "kernels/self_test/random_rows.h"
#include "tests/cluster/harness.h"

namespace shoal {
namespace {

constexpr int64_t kMiB = 1 << 20;
constexpr int64_t kWorkerMemory = 1792 * kMiB;
constexpr int kStepTokens = 1024;

// Three layers of a GiB each that are quick to run, and wide enough that a step's expert outputs
// are 64 MiB. Only what decides the routing has values; the rest is a hole in the file.
absl::Status WriteWideModel(const std::string& path) {
  constexpr int64_t kWidth = 4096;
  constexpr int64_t kExperts = 512;
  constexpr int64_t kHidden = 160;
  SHOAL_ASSIGN_OR_RETURN(GgufContents model, BuildSyntheticModel({.layers = 3}));
  model.keys["qwen3moe.embedding_length"] = kWidth;
  model.keys["qwen3moe.expert_count"] = kExperts;
  model.keys["qwen3moe.expert_used_count"] = int64_t{8};
  model.keys["qwen3moe.expert_feed_forward_length"] = kHidden;
  for (auto& [name, tensor] : model.tensors) {
    const auto is = [&text = name](const char* part) { return absl::StrContains(text, part); };
    std::vector<int64_t>& shape = tensor.shape;
    if (is("_q_norm") || is("_k_norm")) continue;
    (is("attn_output") ? shape.front() : shape.back()) = kWidth;
    if (is("_exps")) shape = {kExperts, kHidden, kWidth};
    if (is("down_exps")) std::swap(shape[1], shape[2]);
    if (is("gate_inp")) shape[0] = kExperts;
    const int64_t rows = std::reduce(shape.begin(), shape.end() - 1, 1, std::multiplies());
    if (is("_norm") || is("gate_inp") || is("token_embd")) {
      tensor.bytes = RandomRows(tensor.type, rows, kWidth, /*seed=*/name.size(), 1);
    } else {
      tensor.bytes.clear();
      tensor.hole_bytes = rows * FileRowBytes(tensor.type, shape.back());
    }
  }
  return WriteGguf(model, path);
}

TEST(Memory, KvIsTakenAsRequestsNeedIt) {
  const TestModel model;
  const TestCluster cluster({"serve", model.path(), "--kv-tokens", "4000000"});
  ASSERT_OK(cluster.client().Generate(RandomRequest(0, 500, 3)));
  const v1::WorkerStatus worker = cluster.status().workers(0);
  EXPECT_GT(worker.kv_bytes(), 1024 * kMiB);
  EXPECT_LT(PeakBytes(worker.pid()), worker.kv_bytes() / 4);
}

TEST(Memory, ThreeWorkersServeWhatNoneHasRoomForAndEachPeaksAtItsPlan) {
  if (!PeaksAreOurOwn()) GTEST_SKIP() << "a tool's memory would be measured";
  const TempDir dir;
  const std::string model = dir.Path("wide.gguf");
  ASSERT_OK(WriteWideModel(model));
  ASSERT_GT(std::filesystem::file_size(model), kWorkerMemory);

  for (const Words& flags : {Words{"--expert-shards", "3"}, Words{"--stages", "3"},
                             Words{"--expert-shards", "3", "--link", "grpc"}}) {
    SCOPED_TRACE(testing::PrintToString(flags));
    TestCluster cluster(Words{"coordinator", model, "--min-workers", "3", "--context", "512",
                              "--kv-tokens", "2048", "--step-tokens", absl::StrCat(kStepTokens)} +
                        flags);
    std::deque<Program> workers;
    for (const char* name : {"a", "b", "c"}) {
      workers.emplace_back(
          WorkerCommand(cluster.address(), name, {"--memory", absl::StrCat(kWorkerMemory)}));
    }
    ASSERT_TRUE(cluster.AwaitReady());

    // More than the KV pool holds, so that every page is used and the steps are large.
    std::vector<std::future<absl::Status>> replies(6);
    for (int i = 0; i < replies.size(); ++i) {
      replies[i] = std::async(std::launch::async, [&cluster, i] {
        return cluster.client().Generate(RandomRequest(i, 500, 3)).status();
      });
    }
    for (std::future<absl::Status>& reply : replies) EXPECT_OK(reply.get());

    const v1::ClusterStatus status = cluster.status();
    ASSERT_EQ(status.workers_size(), 3);
    for (const v1::WorkerStatus& worker : status.workers()) {
      const int64_t planned = worker.total_bytes();
      const int64_t peak = PeakBytes(worker.pid());
      std::cout << absl::StrCat(absl::StrJoin(flags, " "), ", ", worker.name(), ": planned ",
                                planned / kMiB, " MiB, peak ", peak / kMiB, " MiB\n");
      EXPECT_GE(planned, 1024 * kMiB);
      EXPECT_LE(std::abs(peak - planned), planned / 50 + 64 * kMiB) << worker.name();
      EXPECT_LE(peak, kWorkerMemory);
    }
  }
}

}  // namespace
}  // namespace shoal
