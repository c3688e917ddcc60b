// Groups and replicas, as workers come and go.

#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <csignal>
#include <deque>

#include "absl/strings/match.h"
#include "absl/strings/str_cat.h"
#include "tests/cluster/baseline.h"
#include "tests/support/status_matchers.h"

namespace shoal {
namespace {

using testing::ElementsAre;
using testing::HasSubstr;
using testing::Not;

class ScaleOut : public testing::Test {
 protected:
  void Start(const Words& flags, const Words& names) {
    cluster_.emplace(Words{"coordinator", model_.path(), "--context", "4096", "--min-workers",
                           absl::StrCat(names.size())} +
                     flags);
    for (const std::string& name : names) Add(name);
    ASSERT_TRUE(Eventually([&] { return AllReplicasServe(cluster_->status()); }))
        << cluster_->log();
  }
  void Add(const std::string& name, const char* memory = "1G") {
    workers_.emplace_back(WorkerCommand(cluster_->address(), name, {"--memory", memory}));
  }
  int ReadyReplicas() const {
    return std::ranges::count(cluster_->status().replicas(), true, &v1::ReplicaStatus::ready);
  }
  // The stage that is running the only request.
  v1::WorkerStatus BusyStage() const {
    const v1::ClusterStatus status = cluster_->status();
    for (const v1::ReplicaStatus& replica : status.replicas()) {
      for (const v1::WorkerStatus& worker : status.workers()) {
        if (replica.running_requests() > 0 && worker.layers() > 0 &&
            worker.replicas(0) == replica.id())
          return worker;
      }
    }
    ADD_FAILURE() << "no replica has a request";
    return status.workers(0);
  }
  Reply Ask(const v1::GenerateRequest& request,
            const Client::OnResponse& on_response = nullptr) const {
    return cluster_->client().Generate(request, on_response);
  }

  TestModel model_;
  std::optional<TestCluster> cluster_;
  std::deque<Program> workers_;
};

TEST_F(ScaleOut, AMemberThatDiesOrFreezesInAGatherHangsNobody) {
  Start({"--tensor-parallel", "2"}, {"a", "b", "c", "d", "e", "f"});
  const v1::GenerateRequest request = RandomRequest(1, 50, 1000);
  const std::string expected = BitsOf(Ask(request));
  for (const auto& [signal, rank] :
       {std::pair(SIGKILL, 1), {SIGKILL, 0}, {SIGSTOP, 1}, {SIGSTOP, 0}}) {
    pid_t victim = 0;
    const v1::ClusterStatus status = cluster_->status();
    for (const v1::WorkerStatus& worker : status.workers()) {
      if (worker.tensor_parallel() == 2 && worker.tensor_rank() == rank)
        victim = static_cast<pid_t>(worker.pid());
    }
    ASSERT_GT(victim, 0);
    EXPECT_TRUE(BitsDespite(
                    *cluster_, [&, signal = signal] { kill(victim, signal); }, request) ==
                expected);
    kill(victim, SIGKILL);
  }
  EXPECT_THAT(cluster_->status().notes(), testing::Contains(HasSubstr("The KV pool holds")));
}

TEST_F(ScaleOut, AGroupThatLosesAMemberGoesOnAsWholeLayers) {
  Start({"--tensor-parallel", "2"}, {"a", "b"});
  const std::string expected = BitsOf(Ask(LongRequest()));
  EXPECT_TRUE(BitsDespite(*cluster_, [&] { workers_[1].process().Signal(SIGKILL); }) == expected);
  EXPECT_EQ(Named(cluster_->status(), "a").tensor_parallel(), 1);
  Add("c");
  EXPECT_TRUE(Eventually([&] { return Named(cluster_->status(), "a").tensor_parallel() == 2; }));
  EXPECT_TRUE(BitsOf(Ask(LongRequest())) == expected);
}

TEST_F(ScaleOut, ALostReplicasRequestGoesOnInAnotherAndANewcomerPausesNobody) {
  Start({"--replicas", "2"}, {"a", "b"});
  v1::GenerateRequest request = LongRequest();
  request.mutable_options()->mutable_sampling()->set_frequency_penalty(0.1);
  const std::string expected = BitsOf(Ask(request));
  std::string lost;
  const auto lose = [&] {
    const v1::WorkerStatus stage = BusyStage();
    lost = stage.name();
    kill(static_cast<pid_t>(stage.pid()), SIGKILL);
  };
  EXPECT_TRUE(BitsDespite(*cluster_, lose, request) == expected);
  EXPECT_THAT(cluster_->status().warnings(),
              testing::Contains(HasSubstr("only 1 of the 2 replicas")));

  Add("c");
  ASSERT_TRUE(Eventually([&] { return ReadyReplicas() == 2; })) << cluster_->log();
  // It took its role once, and its cache is whole.
  const std::string log = workers_[lost == "a" ? 1 : 0].log();
  EXPECT_EQ(log.find(": holds "), log.rfind(": holds ")) << log;
  EXPECT_EQ(Ask(request).value().summary().cached_tokens(), 32);
}

TEST_F(ScaleOut, AReplyUnderAGrammarMovesToo) {
  Start({"--replicas", "2"}, {"a", "b"});
  v1::GenerateRequest request = RandomRequest(1, 50, 2000);
  request.mutable_options()->set_ignore_eos(false);
  request.mutable_options()->mutable_format()->set_regex("([a-m][0-9]){900}");
  const std::string expected = BitsOf(Ask(request));
  EXPECT_TRUE(BitsDespite(
                  *cluster_, [&] { kill(static_cast<pid_t>(BusyStage().pid()), SIGKILL); },
                  request) == expected);
}

TEST_F(ScaleOut, ReplicasShareAShardThatOutlastsOneOfThem) {
  Start({"--replicas", "2", "--expert-shards", "2"}, {"a", "b", "c"});
  const v1::ClusterStatus status = cluster_->status();
  const int shard =
      std::ranges::find(status.workers(), 0, &v1::WorkerStatus::layers) - status.workers().begin();
  ASSERT_LT(shard, 3);
  EXPECT_THAT(status.workers(shard).replicas(), ElementsAre(0, 1));

  const std::string expected = BitsOf(Ask(LongRequest()));
  EXPECT_TRUE(BitsDespite(*cluster_, [&] {
                kill(static_cast<pid_t>(BusyStage().pid()), SIGKILL);
              }) == expected);
  Add("d");
  ASSERT_TRUE(Eventually([&] { return ReadyReplicas() == 2; })) << cluster_->log();
  for (const Reply& reply : AllAtOnce(cluster_->client(), {4, LongRequest()}))
    EXPECT_TRUE(BitsOf(reply) == expected);
  const std::string log = workers_[shard].log();
  EXPECT_EQ(log.find(": holds "), log.rfind(": holds ")) << log;
}

TEST_F(ScaleOut, ConversationsSpreadOutAndStayWithTheirPrefixes) {
  Start({"--replicas", "2"}, {"a", "b"});
  std::vector<v1::GenerateRequest> requests(8);
  for (int turn = 1; turn <= 3; ++turn) {
    for (int i = 0; i < 8; ++i) requests[i] = RandomRequest(i, 320 * turn, 8);
    for (const v1::GenerateRequest& request : requests)
      EXPECT_EQ(Ask(request).value().summary().cached_tokens(), 320 * (turn - 1));
  }
  const v1::ClusterStatus status = cluster_->status();
  for (const v1::ReplicaStatus& replica : status.replicas())
    EXPECT_EQ(replica.generated_tokens(), 3 * 4 * 8);
  EXPECT_THAT(cluster_->HttpGet("/metrics"),
              HasSubstr("shoal_replica_generated_tokens_total{replica=\"1\"} 96"));
}

TEST_F(ScaleOut, ADrainedReplicaHandsItsRequestOver) {
  Start({"--replicas", "2"}, {"a", "b"});
  const std::string expected = BitsOf(Ask(LongRequest()));
  EXPECT_TRUE(BitsDespite(*cluster_, [&] {
                kill(static_cast<pid_t>(BusyStage().pid()), SIGTERM);
              }) == expected);
  EXPECT_THAT(cluster_->log(), Not(HasSubstr("lost worker")));
}

}  // namespace
}  // namespace shoal
