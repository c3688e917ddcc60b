// Holds every family to the four promises of docs/internals/architecture.md, on real clusters.

#include <csignal>
#include <deque>
#include <set>

#include "model/families/family.h"
#include "model/load_spec.h"
#include "tests/cluster/baseline.h"
#include "tests/model/model_files.h"

namespace shoal {
namespace {

TEST(Families, AllHaveAModelHere) {
  std::set<std::string> tested;
  for (const std::string& name : FamilyModels())
    tested.insert(OpenSpec(TestModel({.architecture = name}).path()).value().architecture);
  // tests/api/test_pictures.py holds these to the same.
  for (const char* name : {"qwen25vl", "qwen3vl", "qwen3vl-moe"})
    tested.insert(
        OpenSpec(std::string("tests/golden/vision/") + name + "/model.gguf").value().architecture);
  for (const GgufArchitecture& architecture : AllFamilies().architectures)
    EXPECT_THAT(tested, testing::Contains(architecture.name));
}

class EachFamily : public testing::TestWithParam<std::string> {
 protected:
  static constexpr int kRequests = 8;

  // Two stages with two expert shards each, or as near to that as the model allows.
  static Words Split(const std::string& model) {
    return SplitFlags("2", OpenSpec(model).value().first_moe() != nullptr ? "2" : "1");
  }

  const Words squeezed_ = {"--threads", "2", "--step-tokens", "45", "--kv-tokens", "320"};
};

INSTANTIATE_TEST_SUITE_P(Families, EachFamily, testing::ValuesIn(FamilyModels()), kNameByModel);

TEST_P(EachFamily, GivesTheSameAnswerWhateverTheSplitChunksCacheHitsAndKernels) {
  Baseline floats({.architecture = GetParam(), .type = DType::kBF16}, {}, kRequests);
  EXPECT_GT(
      floats.ExpectSame(Split(floats.model()) + squeezed_ + Words{"--link", "grpc"}).preemptions(),
      0);
  Baseline quantized({.architecture = GetParam(),
                      .type = DType::kQ6_K,
                      .expert_type = DType::kIQ2_XXS,
                      .legacy_mla = true},
                     {"--kv-type", "q8_0"}, kRequests);
  EXPECT_GT(quantized.ExpectSame(Split(quantized.model()) + squeezed_).preemptions(), 0);
  if (std::ranges::count(kConvertedModels, GetParam()) > 0)
    quantized.ExpectSame({"--kernels", "reference", "--step-tokens", "7"});
}

TEST_P(EachFamily, GivesTheSameAnswerInTensorParallelGroups) {
  Baseline baseline({.architecture = GetParam(), .type = DType::kQ4_K}, {}, kRequests);
  const bool predicts = LoadPredictionLayer(OpenCheckpoint(baseline.model()).value()).ok();
  baseline.ExpectSame(
      {"--tensor-parallel", "2", "--step-tokens", "45", "--speculate", predicts ? "mtp" : "ngram"});
}

TEST_P(EachFamily, GivesTheSameAnswerWithDraftsThatAreRightOrWrong) {
  Baseline baseline({.architecture = GetParam()}, {}, kRequests);
  const v1::Summary right =
      baseline.ExpectSame({"--draft", baseline.model(), "--draft-tokens", "5"});
  EXPECT_GT(right.accepted_draft_tokens(), 50);

  const TestModel other({.layers = 1, .seed = 1});
  const bool predicts = LoadPredictionLayer(OpenCheckpoint(baseline.model()).value()).ok();
  const Words drafts = predicts ? Words{"--speculate", "mtp"} : Words{"--draft", other.path()};
  EXPECT_GT(
      baseline
          .ExpectSame(Split(baseline.model()) + squeezed_ + drafts + Words{"--draft-tokens", "3"})
          .rejected_draft_tokens(),
      0);
}

TEST_P(EachFamily, KeepsToItsPlannedMemoryAndOutlivesAWorker) {
  const TestModel model({.architecture = GetParam()});
  const TestCluster cluster(
      {"coordinator", model.path(), "--context", "1024", "--stages", "2", "--min-workers", "3"});
  std::deque<Program> workers;
  for (const char* name : {"a", "b", "c"})
    workers.emplace_back(WorkerCommand(cluster.address(), name));
  const v1::GenerateRequest request = RandomRequest(1, 300, 500);
  const std::string expected = BitsOf(cluster.client().Generate(request));

  const v1::ClusterStatus status = cluster.status();
  pid_t victim = 0;
  for (const v1::WorkerStatus& worker : status.workers()) {
    if (worker.weights_bytes() == 0) continue;
    victim = static_cast<pid_t>(worker.pid());
    EXPECT_EQ(worker.loaded_bytes(), worker.weights_bytes());
    if (!PeaksAreOurOwn()) continue;
    EXPECT_LE(PeakBytes(worker.pid()), worker.total_bytes() + kProgramBytes) << worker.name();
  }
  ASSERT_GT(victim, 0);
  EXPECT_TRUE(BitsDespite(
                  cluster, [&] { kill(victim, SIGKILL); }, request) == expected);
}

}  // namespace
}  // namespace shoal
