#include "coordinator/planner/plan.h"

#include <cstdio>
#include <fstream>
#include <random>

#include "absl/strings/match.h"
#include "common/child_process.h"
#include "coordinator/planner/patch.h"
#include "coordinator/planner/tuning.h"
#include "tests/planner/checks.h"
#include "tests/planner/shapes.h"
#include "tests/support/status_matchers.h"
#include "tests/support/synthetic_model.h"
#include "tests/support/temp_dir.h"

namespace shoal {
namespace {

using ::testing::Contains;
using ::testing::HasSubstr;

// What follows `words` in an error, up to the next comma.
std::string After(const absl::Status& status, const std::string& words) {
  const std::string message(status.message());
  const size_t at = message.find(words);
  if (at == std::string::npos) return "";
  return message.substr(at + words.size(), message.find(',', at) - at - words.size());
}

// The figures are what `shoal plan --cpu 1000G` gives for GGUF files of these shapes.
TEST(FullSizePlan, SpecsWeighWhatTheirFilesDo) {
  const auto weights = [](const ModelSpec& spec) {
    return Plan(spec, {{Cpu(1000)}}).footprints[0].weights;
  };
  EXPECT_EQ(weights(DeepSeekV3(DType::kQ2_K, DType::kQ2_K)), 220950995968);
  EXPECT_EQ(weights(DeepSeekV3(DType::kQ5_K, DType::kIQ1_S, /*legacy_mla=*/true)), 140032882688);
  EXPECT_EQ(weights(Qwen30B()), 32478011392);
  EXPECT_EQ(weights(Nemotron49B(DType::kIQ2_XXS)), 12860358656);
  EXPECT_EQ(weights(Llama70B(DType::kQ5_K)), 48510042112);
}

TEST(FullSizePlan, DeepSeekNeedsADiskOrASecondHost) {
  const ModelSpec spec = DeepSeekV3(DType::kQ2_K, DType::kQ2_K);
  EXPECT_NEAR(ProbeFor(spec).working_set_bytes / kGiB, 205, 1);
  Rig rig{{Gpu(23), Gpu(23), Cpu(120)}};
  const absl::Status refusal = MakePlan(spec, rig, {}).status();
  EXPECT_TRUE(absl::IsResourceExhausted(refusal));
  EXPECT_THAT(refusal, FailsWith("--allow-disk"));
  EXPECT_NEAR(std::stod(After(refusal, "it is ")), 43, 2) << refusal;
  EXPECT_NEAR(std::stod(After(refusal, "another ")), 44, 2) << refusal;

  const Placement on_disk = Plan(spec, rig, {.allow_disk = true});
  EXPECT_EQ(LayersOnGpus(rig, on_disk), 61);
  EXPECT_GT(on_disk.slices[2].expert_cache_bytes, 118 * kGiB);
  EXPECT_EQ(on_disk.prediction.bottleneck, "cpu reading experts from disk");

  rig.devices.push_back(Cpu(60, 60, 1));
  const Placement two_hosts = Plan(spec, rig, {.allow_disk = true});
  EXPECT_EQ(LayersOnGpus(rig, two_hosts), 61);
  for (const Slice& slice : two_hosts.slices) EXPECT_EQ(slice.expert_cache_bytes, 0);
}

TEST(FullSizePlan, R1KeepsAttentionOnTheGpu) {
  const Placement plan = Plan(DeepSeekV3(DType::kQ5_K, DType::kIQ1_S, /*legacy_mla=*/true),
                              {{Gpu(44), Cpu(120)}}, {.context = 8192});
  EXPECT_EQ(Layers(plan.slices[0]), 61);
  EXPECT_EQ(plan.footprints[0].kv, 549 * kMiB);
  EXPECT_GT(plan.footprints[0].total(), 43.9 * kGiB);
  EXPECT_EQ(plan.footprints[0].reserve, tuning::kCudaContextBytes);
  EXPECT_EQ(plan.prediction.bottleneck, "cpu reading experts");
}

TEST(FullSizePlan, QwenWithItsWholeContextStaysOnTheGpus) {
  Rig rig{{Gpu(23.3), Gpu(23.3), Gpu(23.3), Cpu(128)}};
  const Placement plan = Plan(Qwen30B(), rig, {.context = 262144});
  EXPECT_TRUE(IsSpare(plan.slices[3]));
  EXPECT_GT(plan.footprints[0].reserve, tuning::kCudaContextBytes + tuning::kNcclBytes);
  rig.nccl_between_gpus = false;
  EXPECT_EQ(Plan(Qwen30B(), rig, {.context = 262144}).footprints[0].reserve,
            tuning::kCudaContextBytes);
}

TEST(FullSizePlan, ReservesForEachNcclLink) {
  const Rig rig{std::vector(6, Gpu(79))};
  const Placement plan =
      Plan(DeepSeekV3(DType::kQ2_K, DType::kQ2_K), rig, {.context = 8192, .split = Split{2, 3}});
  // Twice 512 rows of 7,168 floats; and twice 512 quantized rows and 8 x 512 rows of bf16.
  const double to_a_stage = 100 + 28;
  const double to_a_shard = 100 + 8 + 112;
  for (size_t i = 0; i < rig.devices.size(); ++i) {
    EXPECT_NEAR(1.0 * plan.footprints[i].reserve / kMiB,
                512 + 384 + (plan.slices[i].has_stage() ? to_a_stage + 2 * to_a_shard : to_a_shard),
                2);
  }
}

TEST(FullSizePlan, NemotronFitsOnlyWithQuantizedKv) {
  const ModelSpec spec = Nemotron49B(DType::kIQ2_XXS);
  const Rig rig{{Gpu(14.6)}};
  const absl::Status refusal = MakePlan(spec, rig, {.context = 14336}).status();
  EXPECT_THAT(refusal, FailsWith("--kv-type q8_0"));
  Plan(spec, rig, {.context = 14336, .kv_type = KvType::kQ8_0});
  const int advised = std::stoi(After(refusal, "--context "));
  Plan(spec, rig, {.context = advised});
  EXPECT_THAT(MakePlan(spec, rig, {.context = advised + 1024}), FailsWith("does not fit"));
}

TEST(FullSizePlan, LlamaFillsTheGpus) {
  const Rig rig{{Gpu(22.4), Gpu(22.4), Cpu(180)}};
  EXPECT_GE(LayersOnGpus(rig, Plan(Llama70B(DType::kQ5_K), rig,
                                   {.context = 32768, .kv_type = KvType::kQ8_0})),
            64);
}

TEST(FullSizePlan, ThroughputGrowsWithGpus) {
  const ModelSpec spec = DeepSeekV3(DType::kQ2_K, DType::kQ2_K);
  double before = 0;
  for (const int count : {16, 64, 256}) {
    Rig rig;
    for (int i = 0; i < count; ++i) {
      const std::array kinds = {Gpu(23, 900), Gpu(44, 700), Gpu(15, 300), Gpu(79, 2000)};
      rig.devices.emplace_back(kinds[i % 4]).host = i / 8;
    }
    const double rate =
        Plan(spec, rig, {.objective = Objective::kThroughput}).prediction.total_tokens_per_second;
    EXPECT_GT(rate, 1.2 * before) << count;
    before = rate;
  }
}

TEST(FullSizePlan, ASlowNetworkGetsStages) {
  for (const double speed : {25, 60, 200}) {
    const Placement plan = Plan(Qwen30B(), {.devices = {Cpu(20, speed), Cpu(20, speed, 1)},
                                            .between_hosts = {150e-6, 125e6}});
    for (const Slice& slice : plan.slices) {
      EXPECT_TRUE(slice.has_stage()) << speed;
      EXPECT_EQ(slice.expert_count(), 128 * Layers(slice));
    }
    EXPECT_TRUE(plan.slices[0].embeds());
  }
}

TEST(Plan, ChoosesTheContextThePoolAndTheStep) {
  const Placement roomy = Plan(SpecOf(kTiny), {{Cpu(1)}});
  EXPECT_EQ(roomy.shape, (RunShape{4096, 4 * 4096 / kPageTokens, KvType::kF16, 512}));
  EXPECT_THAT(roomy.notes, Contains(HasSubstr("4096 tokens, the model's limit")));
  EXPECT_EQ(Plan(SpecOf(kTiny), {{Cpu(1)}}, {.kv_tokens = 1000}).shape.context, 1024);

  // KV pushes experts off the GPU.
  const Rig rig{{Gpu(23), Cpu(64)}};
  const Placement chosen = Plan(Qwen30B(), rig);
  const auto seconds = [&](int context) {
    return Plan(Qwen30B(), rig, {.context = context}).prediction.request_seconds;
  };
  EXPECT_THAT(chosen.notes, Contains(HasSubstr("under 5%")));
  EXPECT_LT(chosen.prediction.request_seconds, 1.05 * seconds(8192));
  EXPECT_GT(seconds(chosen.shape.context + 2048), 1.05 * seconds(8192));
  EXPECT_EQ(chosen.shape.kv_pages * kPageTokens, chosen.shape.context);

  Rig tight{{Cpu(1)}};
  tight.devices[0].memory_bytes =
      Plan(SpecOf(kTiny), tight, {.kv_tokens = 4096}).footprints[0].total() - 1;
  const Placement squeezed = Plan(SpecOf(kTiny), tight);
  EXPECT_EQ(squeezed.shape, (RunShape{4096, 4096 / kPageTokens, KvType::kF16, 256}));
  EXPECT_EQ(Plan(SpecOf(kTiny), tight, {.step_rows = 512}).shape.context, 3072);
}

TEST(Plan, LeavesUselessWorkersSpare) {
  const Placement plan = Plan(Qwen30B(), {{Cpu(0.001, 900), Gpu(0.1), Cpu(64, 2), Cpu(64)}});
  for (int device = 0; device < 3; ++device) EXPECT_TRUE(IsSpare(plan.slices[device]));
  EXPECT_THAT(plan.notes, Contains(HasSubstr("spare")));

  // Two workers are faster than one, unless they have the same CPUs.
  Rig twins{{Cpu(64), Cpu(64)}};
  EXPECT_FALSE(IsSpare(Plan(Qwen30B(), twins).slices[1]));
  twins.cpus[0] = 16;
  EXPECT_TRUE(IsSpare(Plan(Qwen30B(), twins).slices[1]));
}

TEST(Plan, ASplitIsEvenDespiteNoise) {
  const Rig rig{{Cpu(1, 20), Cpu(1.01, 31), Cpu(0.0001, 25), Cpu(1, 17), Cpu(1.02, 26)}};
  const Placement plan = Plan(SpecOf(kTiny), rig, {.split = Split{2, 2}});
  for (const int device : {0, 1, 3, 4}) {
    EXPECT_EQ(Layers(plan.slices[device]), device == 0 || device == 3 ? 2 : 0);
    EXPECT_EQ(plan.slices[device].expert_count(), 16);
  }
  EXPECT_EQ(plan.slices[0].first_layer, 0);
  EXPECT_EQ(plan.steps_in_flight, 3);

  // However slow it is, a worker of a split has a share.
  EXPECT_FALSE(
      IsSpare(Plan(SpecOf(kTiny), {{Gpu(8), Cpu(1, 1)}}, {.split = Split{1, 2}}).slices[1]));
}

TEST(Plan, RefusesWhatNoRigCouldRun) {
  const ModelSpec spec = SpecOf(kTiny);
  EXPECT_THAT(CheckPlanRequest(spec, {.context = 5000}), FailsWith("--context"));
  EXPECT_THAT(CheckPlanRequest(spec, {.context = 512, .kv_tokens = 64}), FailsWith("--kv-tokens"));
  EXPECT_THAT(CheckPlanRequest(spec, {.split = Split{5, 1}}), FailsWith("4 layers"));
  EXPECT_THAT(CheckPlanRequest(spec, {.split = Split{1, 17}}), FailsWith("16 experts"));
  EXPECT_THAT(CheckPlanRequest(SpecOf({}), {.split = Split{1, 2}}), FailsWith("dense"));
  EXPECT_THAT(MakePlan(spec, {}, {}), FailsWith("too few workers"));

  const Rig rig{{Cpu(1), Cpu(1)}};
  Placement plan = Plan(spec, rig, {.split = Split{2, 1}});
  EXPECT_THAT(AssessPlan(spec, {{Cpu(1), Cpu(0.001)}}, {}, plan.shape, plan.slices),
              FailsWith("would need"));
  plan.slices[0].experts[0].pop_back();
  EXPECT_THAT(AssessPlan(spec, rig, {}, plan.shape, plan.slices), FailsWith("held once"));
  plan.slices[1].experts[0] = {15};
  EXPECT_THAT(AssessPlan(spec, rig, {}, plan.shape, plan.slices), FailsWith("only one stage"));
}

TEST(Prediction, ATokenWaitsForItsSlowestShard) {
  // With free links, and experts so large that nothing else counts.
  const ModelSpec spec = SpecOf({.experts = 16, .top_k = 4, .expert_ffn = 1 << 20});
  const Rig rig{.devices = {Cpu(99), Cpu(99)}, .within_a_host = {0, 1e18}};
  const auto rate = [&](int shards) {
    return Plan(spec, rig, {.split = Split{1, shards}}).prediction.decode_tokens_per_second;
  };
  // Of the 1,820 ways to pick 4 of 16, 784 split them 2 + 2, 896 3 + 1 and 140 4 + 0.
  EXPECT_NEAR(rate(2) / rate(1), 4 * 1820.0 / (784 * 2 + 896 * 3 + 140 * 4), 0.01);
}

// Zipf's law, in a different order for each layer.
ExpertCounts SkewedCounts(const ModelSpec& spec, std::mt19937& random) {
  ExpertCounts counts;
  for (int layer = 0; layer < spec.layers.size(); ++layer) {
    const MoeSpec* moe = spec.layers[layer].moe();
    for (int rank = 0; moe != nullptr && rank < moe->experts.size(); ++rank) {
      counts[layer].push_back(100000 / (rank + 3));
      std::swap(counts[layer].back(), counts[layer][random() % (rank + 1)]);
    }
  }
  return counts;
}

double LoadOf(const Slice& slice, const ExpertCounts& counts) {
  double load = 0;
  for (const auto& [layer, experts] : slice.experts) {
    if (!counts.contains(layer)) continue;
    for (const int expert : experts) load += counts.at(layer)[expert];
  }
  return load;
}

double BusiestOverMean(const std::vector<Slice>& slices, const ExpertCounts& counts) {
  double most = 0;
  double sum = 0;
  for (const Slice& slice : slices) {
    most = std::max(most, LoadOf(slice, counts));
    sum += LoadOf(slice, counts);
  }
  return most * slices.size() / sum;
}

TEST(Rebalance, EvensOutShardsAndMovesLittle) {
  std::mt19937 random(1);
  for (const ModelSpec& spec : {SpecOf(kTiny), Qwen30B()}) {
    for (const int shards : {2, 3, 4}) {
      SCOPED_TRACE(shards);
      Rig rig;
      for (int i = 0; i < shards; ++i) rig.devices.push_back(Cpu(64, 50 + 7 * i));
      PlanRequest request{.context = 4096, .split = Split{1, shards}};
      request.held = Plan(spec, rig, request).slices;
      request.counts = SkewedCounts(spec, random);
      for (const auto& [layer, experts] : request.held[0].experts) {
        for (const int expert : experts) request.counts[layer][expert] *= 2;
      }
      ASSERT_GT(BusiestOverMean(request.held, request.counts), 1.2);

      const std::vector<Slice> after = Plan(spec, rig, request).slices;
      EXPECT_LT(BusiestOverMean(after, request.counts), 1.07);
      for (const auto& layer : request.counts) EXPECT_LT(BusiestOverMean(after, {layer}), 1.2);
      EXPECT_LT(Moved(request.held, after),
                spec.layers.size() * spec.first_moe()->experts.size() / 3);
      request.held = after;
      EXPECT_EQ(Moved(after, Plan(spec, rig, request).slices), 0);
    }
  }
}

TEST(Rebalance, EvensOutShardsThatThePlannerChose) {
  std::mt19937 random(3);
  const ModelSpec spec = Qwen30B();
  const Rig rig{{Gpu(4), Cpu(16, 55), Cpu(16, 60), Cpu(16, 65)}};
  PlanRequest request{.context = 8192, .kv_tokens = 8192};
  request.held = Plan(spec, rig, request).slices;
  request.counts = SkewedCounts(spec, random);
  const std::vector<Slice> after = Plan(spec, rig, request).slices;
  EXPECT_EQ(Layers(after[0]), 48);
  EXPECT_LT(BusiestOverMean({after.begin() + 1, after.end()}, request.counts), 1.07);
}

TEST(Rebalance, HotExpertsGoToTheGpu) {
  std::mt19937 random(2);
  const ModelSpec spec = Qwen30B();
  const Rig rig{{Gpu(12), Cpu(64)}};
  PlanRequest request{.context = 8192};
  const Placement before = Plan(spec, rig, request);
  request.held = before.slices;
  request.counts = SkewedCounts(spec, random);
  const Placement after = Plan(spec, rig, request);
  EXPECT_EQ(Layers(after.slices[0]), 48);
  EXPECT_GT(LoadOf(after.slices[0], request.counts), 2 * LoadOf(before.slices[0], request.counts));
  request.held = after.slices;
  EXPECT_EQ(Moved(after.slices, Plan(spec, rig, request).slices), 0);
}

TEST(Rebalance, ASpareTakesALostWorkersPlace) {
  const ModelSpec spec = SpecOf(kTiny);
  for (int lost = 0; lost < 4; ++lost) {
    const Rig rig{{Cpu(1), Cpu(1), Cpu(1), Cpu(1)}};
    PlanRequest request{.split = Split{2, 2}};
    request.held = Plan(spec, rig, request).slices;
    request.held.erase(request.held.begin() + lost);
    request.held.emplace_back();
    const Placement plan = Plan(spec, rig, request);
    EXPECT_EQ(Moved(request.held, plan.slices), 16) << lost;
    for (int i = 0; i < 3; ++i) EXPECT_EQ(plan.slices[i].end_layer, request.held[i].end_layer);
  }
}

TEST(Patch, CountsTheLinksThatASpareGpuWouldBring) {
  const ModelSpec spec = SpecOf(kTiny);
  const Placement before = Plan(spec, {{Gpu(8), Cpu(8)}}, {.split = Split{1, 2}});
  const std::vector<Slice> held = {before.slices[0], {}, {}};
  const std::vector<LostSlice> lost = {
      {before.slices[1], before.footprints[1].total(), false, "gone"}};
  ASSERT_TRUE(held[0].has_stage());
  // The device that takes the lost shard.
  const auto heir = [&](const Rig& rig) {
    const absl::StatusOr<Placement> plan = PatchPlan(spec, rig, {.held = held}, before.shape, lost);
    EXPECT_OK(plan);
    return !plan.ok() ? -1 : IsSpare(plan->slices[1]) ? 2 : 1;
  };
  const Rig roomy{{Gpu(8), Gpu(8), Cpu(8)}};
  EXPECT_EQ(heir(roomy), 1);
  const Placement linked = *PatchPlan(spec, roomy, {.held = held}, before.shape, lost);
  for (const int gpu : {0, 1}) {
    Rig rig = roomy;
    rig.devices[gpu].memory_bytes = linked.footprints[gpu].total();
    EXPECT_EQ(heir(rig), 1);
    --rig.devices[gpu].memory_bytes;
    EXPECT_EQ(heir(rig), 2);
  }

  // With no link to a GPU, the stage keeps nothing back for NCCL.
  EXPECT_OK(PatchPlan(spec, {{Gpu(0.75)}}, {.held = {held[0]}}, before.shape, lost));
}

TEST(Patch, GivesNoGpuTheExpertsOfTwoStages) {
  const ModelSpec spec = SpecOf(kTiny);
  const Placement before = Plan(spec, {{Gpu(8), Gpu(8)}}, {.split = Split{2, 1}});
  PlanRequest request{.held = before.slices};
  LostSlice lost{};
  for (Slice& stage : request.held) {
    lost.slice.experts.insert(stage.experts.extract(stage.first_layer));
  }
  request.held.resize(4);
  ASSERT_OK_AND_ASSIGN(const Placement plan, PatchPlan(spec, {{Gpu(8), Gpu(8), Gpu(8), Cpu(8)}},
                                                       request, before.shape, {lost}));
  EXPECT_EQ(plan.slices[3].experts, lost.slice.experts);
}

class Dice {
 public:
  explicit Dice(int seed) : random(seed) {}
  int Roll(int least, int most) { return least + random() % (most - least + 1); }
  template <typename T>
  T Pick(std::initializer_list<T> options) {
    return options.begin()[random() % options.size()];
  }

  std::mt19937 random;
};

ModelSpec RandomSpec(Dice& dice, int most_layers, int most_experts) {
  Shape shape{.layers = dice.Roll(1, most_layers),
              .width = 256 * dice.Roll(1, 16),
              .heads = 4 * dice.Roll(1, 8),
              .ffn = 1024 * dice.Roll(1, 16),
              .vocab = 512 * dice.Roll(1, 32),
              .context = dice.Pick({512, 4096, 40000}),
              .experts = dice.Roll(0, 3) == 0 ? 0 : dice.Roll(2, most_experts),
              .top_k = dice.Roll(1, std::clamp(shape.experts, 1, 20)),
              .expert_ffn = 512 * dice.Roll(1, 16),
              .dense_layers = dice.Roll(0, shape.layers / 3),
              .query_rank = dice.Pick({0, 0, 256}),
              .type = dice.Pick({DType::kQ8_0, DType::kQ4_K, DType::kBF16})};
  ModelSpec spec = SpecOf(shape);
  if (dice.Roll(0, 3) == 0) spec.output = spec.embedding;
  // Real files give some layers more bits.
  shape.expert_type = DType::kQ6_K;
  for (LayerSpec& layer : spec.layers) {
    if (layer.moe() != nullptr && dice.Roll(0, 4) == 0) layer.ffn = MoeOf(shape);
    if (dice.Roll(0, 19) == 0) layer.mixer = {};
  }
  return spec;
}

// Together its devices have about as much memory as the model needs, or a few times more.
Rig RandomRig(Dice& dice, const ModelSpec& spec, int devices) {
  const double gib = ProbeFor(spec).working_set_bytes / kGiB + 0.1;
  Rig rig{.between_hosts = {150e-6, dice.Pick({125e6, 1.2e9, 12e9})}};
  for (int i = 0; i < devices; ++i) {
    const double memory = gib * dice.Roll(0, 40) / 10 / devices;
    const int host = dice.Roll(0, devices / 2);
    rig.devices.push_back(dice.Roll(0, 1) == 0 ? Gpu(0.8 + memory, dice.Roll(200, 2000), host)
                                               : Cpu(memory, dice.Roll(10, 150), host));
  }
  return rig;
}

TEST(RandomPlans, PlaceEverythingWithinEveryBudget) {
  constexpr int kCases = 120;
  int fitted = 0;
  for (int seed = 0; seed < kCases; ++seed) {
    SCOPED_TRACE(seed);
    Dice dice(seed);
    const ModelSpec spec = RandomSpec(dice, 12, 48);
    Rig rig = RandomRig(dice, spec, dice.Roll(1, 7));
    PlanRequest request{.kv_type = dice.Pick({KvType::kF16, KvType::kQ8_0}),
                        .objective = dice.Pick({Objective::kLatency, Objective::kThroughput}),
                        .allow_disk = dice.Roll(0, 3) == 0};
    if (dice.Roll(0, 1) == 0) request.context = dice.Roll(2, spec.max_context);
    if (dice.Roll(0, 2) == 0) request.counts = SkewedCounts(spec, dice.random);
    const Split split{dice.Roll(1, 3), dice.Roll(1, 2)};
    if (dice.Roll(0, 2) == 0 && split.workers() <= rig.devices.size() &&
        CheckPlanRequest(spec, {.split = split}).ok()) {
      request.split = split;
    }

    const PlanAttempt attempt = AttemptPlan(spec, rig, request);
    if (attempt.status.ok()) {
      ++fitted;
      ExpectSound(spec, rig, request, attempt.placement);
      request.held = attempt.placement.slices;
      EXPECT_EQ(Describe(rig, Plan(spec, rig, request).slices), Describe(rig, request.held));
      continue;
    }
    // The advice is true.
    ASSERT_THAT(attempt.status, FailsWith("short; it would fit with"));
    if (const std::string context = After(attempt.status, "--context "); !context.empty()) {
      PlanRequest smaller = request;
      smaller.context = std::stoi(context);
      Plan(spec, rig, smaller);
    }
    if (absl::StrContains(attempt.status.message(), "--allow-disk")) {
      request.allow_disk = true;
      Plan(spec, rig, request);
    }
  }
  EXPECT_GT(fitted, kCases / 2);
  EXPECT_LT(fitted, kCases);
}

// Tries every order of stages, every cut, and every number of each layer's experts on each device.
class Exhaustive {
 public:
  Exhaustive(const ModelSpec& spec, const Rig& rig, const PlanRequest& request,
             const RunShape& shape)
      : spec_(spec), rig_(rig), request_(request), shape_(shape), slices_(rig.devices.size()) {
    AddStages(0);
  }

  double CostOf(const Placement& plan) const {
    return request_.objective == Objective::kLatency ? plan.prediction.request_seconds
                                                     : 1 / plan.prediction.total_tokens_per_second;
  }

  std::optional<Placement> best;

 private:
  void AddStages(int first) {
    if (first == spec_.layers.size()) return AddExperts(0, 0, 0);
    for (Slice& slice : slices_) {
      if (slice.has_stage()) continue;
      for (int end = first + 1; end <= spec_.layers.size(); ++end) {
        slice = {first, end};
        AddStages(end);
      }
      slice = {};
    }
  }

  void AddExperts(int layer, int device, int next) {
    if (layer == spec_.layers.size()) {
      absl::StatusOr<Placement> plan = AssessPlan(spec_, rig_, request_, shape_, slices_);
      if (plan.ok() && (!best || CostOf(*plan) < CostOf(*best))) best = *std::move(plan);
      return;
    }
    const MoeSpec* moe = spec_.layers[layer].moe();
    if (moe == nullptr || next == moe->experts.size()) return AddExperts(layer + 1, 0, 0);
    if (device == slices_.size()) return;
    AddExperts(layer, device + 1, next);
    Slice& slice = slices_[device];
    if (slice.has_stage() && (layer < slice.first_layer || layer >= slice.end_layer)) return;
    while (next < moe->experts.size()) {
      slice.experts[layer].push_back(next++);
      AddExperts(layer, device + 1, next);
    }
    slice.experts.erase(layer);
  }

  const ModelSpec& spec_;
  const Rig& rig_;
  const PlanRequest& request_;
  RunShape shape_;
  std::vector<Slice> slices_;
};

TEST(RandomPlans, ComeWithinFivePercentOfExhaustiveSearch) {
  constexpr int kCases = 200;
  int compared = 0;
  for (int seed = 0; seed < kCases; ++seed) {
    SCOPED_TRACE(seed);
    Dice dice(seed);
    const ModelSpec spec = seed % 4 == 0 ? RandomSpec(dice, 2, 12) : RandomSpec(dice, 3, 4);
    const Rig rig = RandomRig(dice, spec, dice.Roll(2, 3));
    const PlanRequest request{
        .context = std::min(spec.max_context, 2048),
        .kv_tokens = 8192,
        .step_rows = 128,
        .objective = dice.Pick({Objective::kLatency, Objective::kThroughput})};
    const Exhaustive all(spec, rig, request,
                         {*request.context, 8192 / kPageTokens, KvType::kF16, 128});
    const absl::StatusOr<Placement> plan = MakePlan(spec, rig, request);
    EXPECT_EQ(plan.ok(), all.best.has_value()) << (all.best ? Describe(rig, all.best->slices) : "");
    if (!plan.ok() || !all.best) continue;
    ++compared;
    EXPECT_LE(all.CostOf(*plan) / all.CostOf(*all.best), 1.05)
        << "planned:" << Describe(rig, plan->slices)
        << "\nbest:" << Describe(rig, all.best->slices);
  }
  EXPECT_GT(compared, kCases / 2);
}

TEST(PlanCommand, PrintsAPlanOrARefusal) {
  const TempDir dir;
  ASSERT_OK(WriteSyntheticModel({}, dir.Path("m.gguf")));
  struct Case {
    std::vector<std::string> flags;
    int exit_code;
    std::vector<std::string> expected;
  };
  for (const Case& test : std::vector<Case>{
           {{},
            0,
            {"cpu0 [", "layers 0-3 and 64 experts", "Predicted, not measured", "Bottleneck"}},
           {{"--stages=2", "--expert-shards=2", "--json"},
            0,
            {R"("fits":true)", R"("cpu2","device":"cpu)",
             R"("first_layer":2,"layers":2,"experts":16,)"}},
           {{"--gpu=24G@1000", "--cpu=1G", "--cpu=1G", "--network=1Gbit/s@1ms", "--json"},
            0,
            {R"("device":"cuda:0")", R"("name":"cpu1","device":"cpu","host":1)"}},
           {{"--cpu=8MiB", "--json"},
            1,
            {R"("fits":false)", R"("total_bytes")", "shoal: the model does not fit"}},
           {{"--cpu=8MiB"}, 1, {"too much"}},
           {{"--gpu=24G@fast"}, 2, {"'fast' is not a bandwidth"}},
           {{"--network=1G"}, 2, {"'1G' is not a network"}}}) {
    std::vector<std::string> command = {SHOAL_BINARY, "plan", dir.Path("m.gguf")};
    command.insert(command.end(), test.flags.begin(), test.flags.end());
    const std::unique_ptr<FILE, int (*)(FILE*)> file(std::fopen(dir.Path("out").c_str(), "w"),
                                                     std::fclose);
    const int out = fileno(file.get());
    ASSERT_OK_AND_ASSIGN(ChildProcess shoal,
                         ChildProcess::Start(command, {.out = out, .error = out}));
    EXPECT_EQ(shoal.Wait(absl::Minutes(2)), test.exit_code);
    const std::string text(std::istreambuf_iterator<char>(std::ifstream(dir.Path("out")).rdbuf()),
                           {});
    for (const std::string& expected : test.expected) EXPECT_THAT(text, HasSubstr(expected));
  }
}

}  // namespace
}  // namespace shoal
