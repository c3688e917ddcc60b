#include "coordinator/planner/plan.h"

#include "coordinator/planner/known_cards.h"
#include "coordinator/planner/tuning.h"
#include "tests/planner/checks.h"
#include "tests/support/model_shapes.h"
#include "tests/support/status_matchers.h"

namespace shoal {
namespace {

using ::testing::Contains;
using ::testing::HasSubstr;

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
  EXPECT_NEAR(std::stod(After(refusal, "another ")), 47, 2) << refusal;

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

TEST(FullSizePlan, R1StreamsALongPromptAndCachesForDecode) {
  const ModelSpec spec = DeepSeekV3(DType::kQ5_K, DType::kIQ1_S, /*legacy_mla=*/true);
  Rig rig{{Gpu(44, 864), Cpu(120, 150)}};
  AssumeNearestCard(rig.devices[0]);
  const Placement plan = Plan(spec, rig, {.typical_prompt = 16384});
  const Slice& card = plan.slices[0];
  EXPECT_GE(plan.shape.step_rows, 4096);
  EXPECT_GT(card.host_cache_bytes, 8 * kGiB);
  EXPECT_TRUE(plan.slices[1].shares_experts);
  EXPECT_GE(plan.prediction.prefill_tokens_per_second, 600);
  // No step is quicker than its experts can cross the bus.
  const double streamed =
      card.streamed.rbegin()->second * (plan.footprints[1].weights - card.host_cache_bytes);
  EXPECT_LT(plan.prediction.prefill_tokens_per_second, plan.shape.step_rows / (streamed / 24e9));

  const Placement fixed = Plan(spec, rig, {.typical_prompt = 16384, .expert_cache = 0});
  EXPECT_FALSE(fixed.slices[0].copies_host_experts() || fixed.slices[1].shares_experts);
  EXPECT_LT(3 * fixed.prediction.prefill_tokens_per_second,
            plan.prediction.prefill_tokens_per_second);
  EXPECT_LT(fixed.prediction.decode_tokens_per_second, plan.prediction.decode_tokens_per_second);

  const Slice asked = Plan(spec, rig, {.expert_cache = uint64_t{4} << 30}).slices[0];
  EXPECT_NEAR((asked.host_cache_bytes + asked.stream_bytes) / kGiB, 4, 0.01);
  EXPECT_GT(asked.expert_count(), 1000);

  EXPECT_THAT(Plan(spec, rig,
                   {.context = 8192, .typical_prompt = 16384, .expert_cache = uint64_t{40} << 30})
                  .notes,
              testing::IsSupersetOf({testing::HasSubstr("the plan is for one of 6553"),
                                     testing::HasSubstr("of the --expert-cache")}));

  rig.devices[0].speed.bus_bytes_per_second /= 8;
  EXPECT_LT(Plan(spec, rig, {.typical_prompt = 16384}).prediction.prefill_tokens_per_second, 600);
}

TEST(FullSizePlan, APredictionLayerIsCountedOnTheLastStageOrLeftOutWithANote) {
  ModelSpec spec = Qwen30B();
  ModelSpec layer = spec;
  layer.layers.resize(1);
  layer.embedding = layer.output = {};
  layer.prediction_input = std::make_shared<PredictionInput>(
      *spec.output_norm, *spec.output_norm, TensorRef{.rows = spec.width, .cols = 2 * spec.width});
  const Placement plain = Plan(spec, {{Cpu(64)}}, {.context = 8192, .kv_tokens = 8192});
  spec.drafter = std::make_shared<ModelSpec>(layer);
  const Placement roomy = MakePlan(spec, {{Cpu(64)}}, {.context = 8192, .kv_tokens = 8192}).value();
  EXPECT_GT(roomy.footprints[0].weights, plain.footprints[0].weights * 1.01);
  EXPECT_EQ(roomy.footprints[0].kv, plain.footprints[0].kv / 48 * 49);
  EXPECT_THAT(roomy.notes, testing::Contains(testing::HasSubstr("drafts with")));
  EXPECT_LT(roomy.prediction.prefill_tokens_per_second, plain.prediction.prefill_tokens_per_second);
  // Each further row reads further experts.
  EXPECT_GT(roomy.prediction.step_seconds[3], 2 * roomy.prediction.step_seconds[0]);

  Rig tight{{Cpu(1)}};
  tight.devices[0].memory_bytes = plain.footprints[0].total();
  EXPECT_THAT(MakePlan(spec, tight, {.context = 8192}).value().notes,
              testing::Contains(testing::HasSubstr("prediction layer is left out")));
  EXPECT_THAT(MakePlan(spec, tight, {.context = 8192, .draft_room = DraftRoom::kDrafter}),
              FailsWith("--speculate off"));
}

TEST(FullSizePlan, OnlyAPredictionLayerKeepsAPromptsRowsInTheLastLayer) {
  ModelSpec spec = Qwen30B();
  spec.layers.resize(2);
  ModelSpec drafter = spec;
  drafter.layers.resize(1);
  const auto prefill = [&] {
    spec.drafter = std::make_shared<ModelSpec>(drafter);
    return MakePlan(spec, {{Cpu(64)}}, {.context = 8192, .draft_room = DraftRoom::kDrafter})
        .value()
        .prediction.prefill_tokens_per_second;
  };
  const double with_model = prefill();
  drafter.embedding = drafter.output = {};
  drafter.prediction_input = std::make_shared<PredictionInput>(
      *spec.output_norm, *spec.output_norm, TensorRef{.rows = spec.width, .cols = 2 * spec.width});
  EXPECT_GT(with_model, 1.4 * prefill());
}

TEST(FullSizePlan, WhatTheHostCannotHoldStaysOnTheCardAndTheCardsWorkerHasItsShareOfTheHost) {
  const ModelSpec spec = Qwen30B();
  Rig rig{{Gpu(16), Cpu(24)}};
  rig.devices[1].memory_is_the_hosts = true;
  const Placement plan = MakePlan(spec, rig, {}).value();
  EXPECT_GT(plan.slices[0].expert_count(), 0);
  EXPECT_GT(plan.slices[0].host_cache_bytes, kGiB);
  EXPECT_GT(plan.footprints[0].host, 0);
  EXPECT_GE(plan.footprints[1].reserve, plan.footprints[0].host + tuning::kGpuProcessBytes);
  EXPECT_LE(plan.footprints[1].total(), 24 * kGiB);
}

TEST(FullSizePlan, QwenWithItsWholeContextStaysOnTheGpus) {
  Rig rig{{Gpu(23.3), Gpu(23.3), Gpu(23.3), Cpu(128)}};
  const Placement plan = Plan(Qwen30B(), rig, {.context = 262144});
  EXPECT_TRUE(IsSpare(plan.slices[3]));
  EXPECT_GT(plan.footprints[0].reserve, tuning::kCudaContextBytes + tuning::kNcclBytes);
  rig.nccl = NcclScope::kNowhere;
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

TEST(FullSizePlan, ReservesNothingForALinkThatNcclMayNotCarry) {
  Rig rig{.devices = std::vector(3, Gpu(23.3)), .nccl = NcclScope::kWithinHosts};
  rig.devices[2].host = 1;
  const Placement plan = Plan(Qwen30B(), rig, {.context = 8192, .split = Split{3, 1}});
  EXPECT_GT(plan.footprints[0].reserve, tuning::kCudaContextBytes + tuning::kNcclBytes);
  EXPECT_EQ(plan.footprints[1].reserve, plan.footprints[0].reserve);
  EXPECT_EQ(plan.footprints[2].reserve, tuning::kCudaContextBytes);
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

uint64_t PlannedState(std::shared_ptr<const Module> mixer, int context) {
  ModelSpec spec = SpecOf({.layers = 1, .context = 1 << 20});
  spec.layers[0].mixer = std::move(mixer);
  return Plan(spec, {{Cpu(64)}}, {.context = context, .kv_tokens = context}).footprints[0].kv;
}

TEST(Plan, AWindowedLayerTakesNoMoreForALongerContext) {
  const auto windowed = std::make_shared<Gqa>(WindowedGqaOf({}, 128));
  const auto paged = std::make_shared<Gqa>(GqaOf({}));
  EXPECT_EQ(PlannedState(windowed, 1 << 20), PlannedState(windowed, 8192));
  EXPECT_EQ(PlannedState(paged, 1 << 20), 128 * PlannedState(windowed, 8192));
}

TEST(Plan, ARecurrentModelThatFitsOnlyWithoutSlotsForDraftsRunsWithout) {
  ModelSpec spec = SpecOf({.layers = 1});
  spec.layers[0].mixer = std::make_shared<DeltaNet>(DeltaNetOf({}));
  Rig rig{{Cpu(1)}};
  const PlanRequest request{.context = 1024, .kv_tokens = 1024, .step_rows = 32};
  PlanRequest off = request;
  off.speculate = Speculate::kOff;
  rig.devices[0].memory_bytes = Plan(spec, rig, off).footprints[0].total();
  EXPECT_THAT(Plan(spec, rig, request).notes, Contains(HasSubstr("Nothing is drafted")));
}

TEST(Plan, CountsRecurrentStateAndItsCheckpoints) {
  const auto net = std::make_shared<DeltaNet>(DeltaNetOf({}));
  constexpr uint64_t kSlot = sizeof(float) * (32 * 128 * 128 + 3 * 8192);
  EXPECT_EQ(PlannedState(net, 1024), (8 + tuning::kDraftSlots) * kSlot);
  EXPECT_EQ(PlannedState(net, 32768), (24 + tuning::kDraftSlots) * kSlot);
}

TEST(Plan, LeavesUselessWorkersSpare) {
  const Placement plan = Plan(Qwen30B(), {{Cpu(0.001, 900), Gpu(0.1), Cpu(64, 2), Cpu(64)}});
  for (int device = 0; device < 3; ++device) EXPECT_TRUE(IsSpare(plan.slices[device]));
  EXPECT_THAT(plan.spares, testing::ElementsAre("cpu", "gpu", "cpu"));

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

}  // namespace
}  // namespace shoal
