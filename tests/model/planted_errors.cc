#include "tests/model/planted_errors.h"

#include <algorithm>
#include <cmath>
#include <utility>

#include "absl/strings/str_cat.h"
#include "model/layers/compressed_attention.h"
#include "model/layers/delta_net.h"
#include "model/layers/dense_ffn.h"
#include "model/layers/gqa.h"
#include "model/layers/kimi_delta.h"
#include "model/layers/mla.h"
#include "model/layers/per_layer_inputs.h"
#include "tests/support/edit_spec.h"

namespace shoal {
namespace {

// Each `spoil` says whether there was a part to spoil.
class Planter {
 public:
  explicit Planter(const ModelSpec& right) : right_(right) {}

  template <typename Spoil>
  void InModel(const std::string& name, const Spoil& spoil) {
    ModelSpec spec = right_;
    if (spoil(spec)) wrong[name] = spec;
  }

  template <typename Kind, typename Spoil>
  void In(const std::string& name, const Spoil& spoil) {
    InModel(name, [&](ModelSpec& spec) {
      bool planted = false;
      EditModules<Kind>(spec, [&](auto& module) { planted |= spoil(module); });
      return planted;
    });
  }

  template <typename Spoil>
  void InIndexers(const std::string& name, const Spoil& spoil) {
    const auto in_mixer = [&](auto& mixer) { return mixer.indexer && spoil(*mixer.indexer); };
    In<Gqa>(name, in_mixer);
    In<Mla>(name, in_mixer);
    In<CompressedAttention>(name, in_mixer);
  }

  template <typename Spoil>
  void InFfns(const std::string& name, const Spoil& spoil) {
    In<DenseFfn>(name + " in dense FFNs", [&](DenseSpec& s) { return spoil(s.ffn); });
    In<Moe>(name + " in experts",
            [&](MoeSpec& s) { return std::ranges::all_of(s.experts, spoil); });
  }

  std::map<std::string, ModelSpec> wrong;

 private:
  const ModelSpec& right_;
};

template <typename T>
bool Drop(T& part) {
  return static_cast<bool>(std::exchange(part, T()));
}

template <typename T>
bool Swap(T& one, T& other) {
  std::swap(one, other);
  return true;
}

// It then begins one value earlier in the file.
bool Shift(TensorRef& vector) {
  vector.offset -= FileRowBytes(vector.file_type, 1);
  return true;
}

void PlantInRopes(Planter& plant) {
  const auto in_ropes = [](bool (*spoil)(RopeSpec&)) {
    return [=](ModelSpec& s) {
      return spoil(s.rope) + std::ranges::count_if(s.other_ropes, spoil) > 0;
    };
  };
  plant.InModel("a doubled RoPE base", in_ropes([](RopeSpec& rope) {
                  for (size_t pair = 0; pair < rope.frequencies.size(); ++pair)
                    rope.frequencies[pair] *= std::exp2(-1.0 * pair / rope.frequencies.size());
                  return !rope.frequencies.empty();
                }));
  plant.InModel("groups rotated at their end",
                in_ropes([](RopeSpec& rope) { return Drop(rope.lag); }));
  plant.InModel("no growth of queries", in_ropes([](RopeSpec& rope) { return Drop(rope.growth); }));
  plant.In<Gqa>("one RoPE for all layers", [](GqaSpec& s) { return Drop(s.rope); });
  plant.In<CompressedAttention>("outputs not rotated back", [](CompressedAttentionSpec& s) {
    return std::exchange(s.inverse_rope, s.rope) != s.rope;
  });
}

void PlantInAttention(Planter& plant) {
  const auto lengthen = [](auto& s) {
    if (s.window > 0) ++s.window;
    return s.window > 0;
  };
  plant.In<Gqa>("a longer window", lengthen);
  plant.In<CompressedAttention>("a longer window", lengthen);
  plant.In<Gqa>("no sinks", [](GqaSpec& s) { return Drop(s.sinks); });
  plant.In<Gqa>("no attention gate", [](GqaSpec& s) {
    if (s.gated) s.query.weight.rows /= 2;
    return Drop(s.gated);
  });
  plant.In<Gqa>("no norm of values",
                [](GqaSpec& s) { return !s.values_from_keys && Drop(s.value_norm); });
  plant.In<Gqa>("a norm for each head", [](GqaSpec& s) {
    return s.query_norm && std::exchange(s.query_norm->cols, s.head_dim) > s.head_dim;
  });
  plant.In<Gqa>("another layer's KV",
                [](GqaSpec& s) { return s.window > 0 && s.lender > 0 && Drop(s.lender); });
  plant.In<CompressedAttention>("other sinks",
                                [](CompressedAttentionSpec& s) { return Shift(s.sinks); });
  plant.In<CompressedAttention>("swapped output groups", [](CompressedAttentionSpec& s) {
    return Swap(s.output_down[0], s.output_down[1]);
  });
  for (const bool indexed : {false, true}) {
    plant.In<CompressedAttention>(
        absl::StrCat("shifted biases in a compressor", indexed ? " with an indexer" : ""),
        [=](CompressedAttentionSpec& s) {
          return s.compressor && s.indexer.has_value() == indexed &&
                 Shift(s.compressor->gates->position_bias);
        });
  }
  plant.InIndexers("a smaller budget", [](IndexerSpec& s) { return --s.budget > 0; });
  plant.InIndexers("no weights of index heads",
                   [](IndexerSpec& s) { return s.scorer && Drop(s.scorer->head_weights); });
  plant.InIndexers("no gates in the index", [](IndexerSpec& s) {
    return s.scorer && s.scorer->keys.gates &&
           Swap(s.scorer->keys.gates->weight, s.scorer->keys.values);
  });
  plant.InIndexers("index queries without RoPE", [](IndexerSpec& s) {
    return s.scorer && std::exchange(s.scorer->query_rope.rope, -1) >= 0;
  });
}

void PlantInRecurrences(Planter& plant) {
  plant.In<DeltaNet>("other key heads", [](DeltaNetSpec& s) {
    const bool tiled = s.shape.sharing == HeadSharing::kTiled;
    s.shape.sharing = tiled ? HeadSharing::kGrouped : HeadSharing::kTiled;
    return true;
  });
  plant.In<DeltaNet>("another decay", [](DeltaNetSpec& s) {
    s.decay_scale = s.decay_bias;
    s.decay_scale.values = TensorRef::Values::kNegatedExp;
    return true;
  });
  plant.In<DeltaNet>("shifted taps", [](DeltaNetSpec& s) { return Shift(s.convolution); });
  plant.In<DeltaNet>("another output gate", [](DeltaNetSpec& s) {
    s.gate_activation = s.gate_activation == GateActivation::kSilu ? GateActivation::kSigmoid
                                                                   : GateActivation::kSilu;
    return true;
  });
  plant.In<KimiDelta>("unbounded decays", [](KimiDeltaSpec& s) { return Drop(s.decay_bound); });
  plant.In<KimiDelta>("other dimensions' decays",
                      [](KimiDeltaSpec& s) { return Shift(s.decay_bias); });
  plant.In<KimiDelta>("swapped taps",
                      [](KimiDeltaSpec& s) { return Swap(s.qkv[0].taps, s.qkv[1].taps); });
}

void PlantInFfns(Planter& plant) {
  plant.In<Moe>("the other normalizing of routes", [](MoeSpec& s) {
    s.routing.normalize = !s.routing.normalize;
    return !s.branches;  // Their norm undoes it.
  });
  plant.In<Moe>("all groups of experts", [](MoeSpec& s) {
    return std::exchange(s.routing.groups_used, s.routing.groups) < s.routing.groups;
  });
  plant.In<Moe>("scores by sigmoid", [](MoeSpec& s) {
    return std::exchange(s.routing.score, RoutingRule::Score::kSigmoid) ==
           RoutingRule::Score::kRootSoftplus;
  });
  plant.In<Moe>("no routes by token", [](MoeSpec& s) { return Drop(s.routes_column); });
  plant.In<Moe>("no shared gate", [](MoeSpec& s) { return Drop(s.shared_gate); });
  plant.In<Moe>("no router bias", [](MoeSpec& s) { return Drop(s.router_bias); });
  plant.In<Moe>("no scales of experts", [](MoeSpec& s) { return Drop(s.expert_scales); });
  plant.In<Moe>("swapped norms of branches", [](MoeSpec& s) {
    return s.branches && Swap(s.branches->routed_norm, s.branches->shared_norm);
  });
  plant.InFfns("no biases", [](FfnTensors& ffn) { return Drop(ffn.biases); });
  plant.InFfns("no limit", [](FfnTensors& ffn) { return std::exchange(ffn.limit, 1e9) > 0; });
  plant.InFfns("no alpha", [](FfnTensors& ffn) { return std::exchange(ffn.alpha, 1) != 1; });
  plant.InFfns("SiLU for GELU", [](FfnTensors& ffn) {
    return std::exchange(ffn.activation, FfnActivation::kSilu) == FfnActivation::kGelu;
  });
}

void PlantInStream(Planter& plant) {
  plant.InModel("no cap on logits", [](ModelSpec& s) { return Drop(s.logit_cap); });
  plant.In<PostNorm>("another norm of outputs", [](PostNormSpec& s) { return Shift(s.norm); });
  plant.In<PostNorm>("no scale of layers", [](PostNormSpec& s) { return Drop(s.scale); });
  plant.In<PerLayerGate>("no scale of layers", [](PerLayerGateSpec& s) { return Drop(s.scale); });
  plant.In<PerLayerGate>("another layer's input", [](PerLayerGateSpec& s) {
    return (s.column += s.column > 2 * s.gate.cols ? -s.gate.rows : 0) > 0;
  });
  plant.In<GatedStreams>("other gains of streams",
                         [](GatedStreamsSpec& s) { return s.inject && Shift(*s.inject); });
  plant.In<GatedStreams>("other gates of streams", [](GatedStreamsSpec& s) { return Shift(s.up); });
  plant.In<MixedStreams>("one Sinkhorn iteration",
                         [](MixedStreamsSpec& s) { return std::exchange(s.iterations, 1) > 1; });
  plant.In<NgramMixer>("no dilation",
                       [](NgramMixerSpec& s) { return std::exchange(s.dilation, 1) > 1; });
  plant.In<NgramMixer>("other keys of n-grams", [](NgramMixerSpec& s) { return Shift(s.key); });
  plant.InModel("another hash", [](ModelSpec& s) {
    return !s.ngrams.empty() && ++s.ngrams[0].multipliers.back() > 0;
  });
  plant.InModel("another end of n-grams",
                [](ModelSpec& s) { return !s.ngrams.empty() && ++s.ngrams[0].boundary > 0; });
}

}  // namespace

std::map<std::string, ModelSpec> WithPlantedErrors(const ModelSpec& right) {
  Planter plant(right);
  for (const auto in_part :
       {PlantInRopes, PlantInAttention, PlantInRecurrences, PlantInFfns, PlantInStream})
    in_part(plant);
  return std::move(plant.wrong);
}

}  // namespace shoal
