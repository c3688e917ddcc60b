#ifndef SHOAL_TESTS_CUDA_OFFLOAD_FIXTURE_H_
#define SHOAL_TESTS_CUDA_OFFLOAD_FIXTURE_H_

// An emulated card with CPU shards on its host: the mailbox, the cache and streaming.

#include <deque>
#include <functional>
#include <random>

#include "absl/strings/str_replace.h"
#include "absl/time/clock.h"
#include "tests/support/local_worker.h"
#include "tests/support/status_matchers.h"
#include "tests/support/synthetic_spec.h"
#include "tests/support/whole_model.h"
#include "worker/offload/host_experts.h"

namespace shoal {

inline constexpr int kLayers = 3;
inline constexpr RunShape kShape{32, 2, KvType::kF16, 8};

// Of the card.
struct Room {
  int fixed = 0;   // Experts in each layer,
  int cached = 0;  // and in all.
  int wave = 0;
  double streamed = 0;
  int shards = 1;
};

class OffloadTest : public testing::TestWithParam<std::string> {
 protected:
  void SetUp() override { Start(); }
  void TearDown() override {
    workers_.clear();
    ResetCard();
  }

  virtual void ResetCard() {}

  void Start() {
    workers_.clear();
    ResetCard();
    const DType type = GetParam() == "gpt-oss"     ? DType::kMXFP4
                       : GetParam() == "deepseek2" ? DType::kIQ1_S
                                                   : DType::kQ4_K;
    ASSERT_OK_AND_ASSIGN(spec_, MakeSpec(dir_, {.architecture = GetParam(),
                                                .type = DType::kQ4_K,
                                                .expert_type = type,
                                                .layers = kLayers,
                                                .vocab = 272,
                                                .sizes = {.experts = 8, .top_k = 2}}));
    for (const char* device : {"cuda:0", "cpu", "cpu"})
      workers_.emplace_back(std::in_place, spec_, workers_.size(), device);
    if (!steps_.empty()) return;
    for (const auto& [first, end] : {std::pair(0, 4), {4, 5}, {5, 6}, {6, 9}, {9, 10}})
      steps_.push_back(Chunk(steps_.size() + 1, first, end, 0));
    ASSERT_OK(Apply({.fixed = 8, .shards = 0}));
    ASSERT_OK_AND_ASSIGN(on_the_card_, Run(steps_));
  }

  // Each sequence has a page.
  cluster::CoordinatorMessage Chunk(uint64_t id, int first, int end, int sequence) const {
    std::vector<int32_t> tokens(kShape.context);
    std::iota(tokens.begin(), tokens.end(), 100);
    cluster::CoordinatorMessage message;
    message.mutable_step()->set_id(id);
    cluster::SequenceStep& chunk = AddChunk(*message.mutable_step(), tokens, first, end, sequence,
                                            StatePoolsOf(spec_, kShape));
    chunk.set_id(sequence);
    chunk.mutable_sampling()->set_logits(true);
    return message;
  }

  // The shards are the first CPUs that are alive.
  absl::Status Apply(const Room& room) {
    const size_t slot_bytes = spec_.first_moe()->experts[0].shape().slot_bytes();
    std::vector<Slice> slices(1 + room.shards, {.shares_experts = room.cached + room.wave > 0});
    slices[0] = {.end_layer = kLayers,
                 .host_cache_bytes = room.cached * slot_bytes,
                 .stream_bytes = 2 * room.wave * slot_bytes};
    if (room.wave > 0) slices[0].streamed[2] = room.streamed;
    for (auto [layer, experts] : WholeLayers(spec_, 0, kLayers).experts) {
      std::ranges::shuffle(experts, random_);
      for (int i = 0; i < experts.size(); ++i)
        slices[i < room.fixed ? 0 : 1 + i % room.shards].experts[layer].push_back(experts[i]);
      for (Slice& slice : slices) {
        if (slice.experts.contains(layer)) std::ranges::sort(slice.experts[layer]);
      }
    }
    plan_.set_epoch(plan_.epoch() + 1);
    plan_.set_context(kShape.context);
    plan_.set_kv_pages(kShape.kv_pages);
    plan_.set_step_rows(kShape.step_rows);
    plan_.clear_workers();
    for (const std::optional<LocalWorker>& worker : workers_) {
      if (worker && plan_.workers_size() < slices.size()) {
        const cluster::Assignment assignment =
            worker->AssignmentOf(slices[plan_.workers_size()], 0);
        *plan_.add_workers() = assignment;
      }
    }
    int nccl_links = 0;
    for (std::optional<LocalWorker>& worker : workers_) {
      if (worker) SHOAL_RETURN_IF_ERROR(worker->Apply(plan_, results_, nccl_links));
    }
    results_.clear();
    return absl::OkStatus();
  }

  absl::Status PollUntil(const std::function<bool()>& done) {
    for (const absl::Time deadline = absl::Now() + absl::Minutes(3); !done();) {
      if (absl::Now() > deadline) return absl::DeadlineExceededError("the plan hangs");
      std::optional<LocalWorker>& worker = workers_[random_() % workers_.size()];
      SHOAL_ASSIGN_OR_RETURN(const bool worked, worker ? worker->Poll() : false);
      if (!worked) absl::SleepFor(absl::Microseconds(50));
    }
    return absl::OkStatus();
  }

  absl::StatusOr<std::vector<std::string>> Run(
      const std::vector<cluster::CoordinatorMessage>& steps) {
    for (const cluster::CoordinatorMessage& step : steps) card().Post(step);
    SHOAL_RETURN_IF_ERROR(PollUntil([&] { return results_.size() == steps.size(); }));
    return std::exchange(results_, {});
  }

  LocalWorker& card() { return *workers_[0]; }
  const Usage& usage() { return card().runner().usage(); }

  TempDir dir_;
  ModelSpec spec_;
  cluster::Plan plan_;
  std::vector<std::string> results_;
  std::deque<std::optional<LocalWorker>> workers_;
  std::vector<cluster::CoordinatorMessage> steps_;
  std::vector<std::string> on_the_card_;
  std::mt19937 random_{1};
};

}  // namespace shoal

#endif  // SHOAL_TESTS_CUDA_OFFLOAD_FIXTURE_H_
