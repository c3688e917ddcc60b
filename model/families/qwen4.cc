// Qwen4 and Qwen3.8-Flash-Next: delta nets and indexed attention on gated streams, with n-grams.

#include <algorithm>
#include <memory>

#include "model/families/delta_net_layers.h"
#include "model/families/family.h"
#include "model/families/indexed_layers.h"
#include "model/families/ngram_layers.h"

namespace shoal {
namespace {

constexpr char kDefaults[] = R"({
    "vocab_size": 248320, "hidden_size": 2048, "intermediate_size": 512, "num_hidden_layers": 40,
    "num_attention_heads": 16, "num_key_value_heads": 2, "max_position_embeddings": 32768,
    "num_experts": 512, "num_experts_per_tok": 10, "partial_rotary_factor": 1, "hc_count": 4,
    "hc_lowrank": 320, "indexer_n_heads": 4, "indexer_head_dim": 256, "indexer_budget": 2048,
    "indexer_compress_ratio": 4})";

constexpr CountRange kStreams = {2, 8};
constexpr TensorName kIndexQuery = {"indexer.q_proj.weight", ""};
constexpr TensorName kIndexKey = {"indexer.k_proj.weight", ""};
constexpr TensorName kIndexQueryThenKey = {"", "self_attn.indexer.index_qk_proj.weight"};
constexpr TensorName kIndexQueryNorm = {"indexer.q_norm.weight",
                                        "self_attn.indexer.q_layernorm.weight"};
constexpr TensorName kIndexKeyNorm = {"indexer.k_norm.weight",
                                      "self_attn.indexer.k_layernorm.weight"};

struct Layers {
  LayerSpec operator()(TensorFinder& find, const Settings& s, int index) const {
    LayerSpec layer;
    if (nets.IsRecurrent(index)) {
      DeltaNetSpec net = nets.FindDeltaNet(find, s);
      net.gate_activation = gate;
      layer.mixer = std::make_shared<DeltaNet>(net);
    } else {
      layer.mixer = std::make_shared<Gqa>(
          FindGqa(find, s, s.layers[index], {.gated = true, .indexer = FindIndexer(find, s)}));
    }
    layer.ffn = nets.FindFfnOf(find, s, index);
    layer.mixer_connection = FindConnection(find, s, {"hc_attn_", "attn_hyper_connection."}, true);
    layer.ffn_connection = FindConnection(find, s, {"hc_ffn_", "mlp_hyper_connection."}, true);
    layer.before = ngrams.FindMixer(find, s, index);
    return layer;
  }

  void operator()(TensorFinder& find, const Settings& s, ModelSpec& spec) const {
    const TensorName head = spec.prediction_input
                                ? TensorName{"nextn.hc_head_", "hyper_connection_mixer."}
                                : TensorName{"output_hc_", "model.hyper_connection_mixer."};
    spec.head = FindConnection(find, s, head, /*writes=*/false);
    if (!spec.prediction_input) spec.ngrams = ngrams.FindTables(find);
  }

  IndexerSpec FindIndexer(TensorFinder& find, const Settings& s) const {
    const int queries = index.heads * index.dim;
    IndexerSpec::Scorer scorer{.keys = {.dim = index.dim, .ratio = index.group, .rope = {key_rope}},
                               .query_rope = {0}};
    if (find.is_gguf()) {
      scorer.query = find.Matrix(kIndexQuery, queries, s.width);
      scorer.keys.values = find.Matrix(kIndexKey, index.dim, s.width);
    } else {
      const TensorRef both = find.Matrix(kIndexQueryThenKey, queries + index.dim, s.width);
      scorer.query = RowsOf(both, 0, queries);
      scorer.keys.values = RowsOf(both, queries, index.dim);
    }
    scorer.query_norm = FindNorm(find, s, kIndexQueryNorm, index.dim);
    scorer.keys.norm = FindNorm(find, s, kIndexKeyNorm, index.dim);
    return {index.group, index.budget / index.group, scorer};
  }

  std::shared_ptr<GatedStreams> FindConnection(TensorFinder& find, const Settings& s,
                                               const TensorName& part, bool writes) const {
    const int all = s.streams * s.width;
    const PrefixedName both(part, {"down_inject.weight", "down_inject"});
    GatedStreamsSpec spec{
        .streams = s.streams,
        .norm = FindNorm(find, s, PrefixedName(part, {"norm.weight", "hc_norm.weight"}), all),
        .up = find.Matrix(PrefixedName(part, {"up.weight", "input_mix_weight_up.weight"}), all,
                          rank)};
    if (writes && find.Has(both)) {
      const TensorRef rows = find.Matrix(both, rank + s.streams, all);
      spec.down = RowsOf(rows, 0, rank);
      spec.inject = RowsOf(rows, rank, s.streams);
      return std::make_shared<GatedStreams>(spec);
    }
    spec.down =
        find.Matrix(PrefixedName(part, {"down.weight", "input_mix_weight_down.weight"}), rank, all);
    if (writes)
      spec.inject = find.Unquantized(
          PrefixedName(part, {"inject.weight", "block_inject_weight.weight"}), s.streams, all);
    return std::make_shared<GatedStreams>(spec);
  }

  DeltaNetLayers nets;
  int rank;
  IndexSettings index;
  NgramLayers ngrams;
  GateActivation gate = GateActivation::kSigmoid;
  int key_rope = 0;
};

void Finish(Layers layers, Settings& s) {
  RopeSpec at_group_start = MakeRope(s.rope, s.pairing);
  at_group_start.lag = layers.index.group - 1;
  layers.key_rope = s.AddRope(at_group_start);
  s.input_norms = s.output_norm = Presence::kAbsent;
  s.predicts_from_streams = true;
  s.find_layer = layers;
  s.find_ends = layers;
}

void ReadGguf(const Checkpoint& checkpoint, SettingReader& in, Settings& s) {
  constexpr char kRatios[] = "attention.compress_ratios";
  s.streams = in.Count("hyper_connection.count", kStreams);
  Layers layers{DeltaNetLayers::FromGguf(checkpoint, in, /*reordered=*/true, s),
                in.Count("hyper_connection.low_rank", kSmallCount)};
  const std::vector<int> ratios =
      in.PerLayer(kRatios, s.layers.size() + s.draft_layers, kSmallCount.OrZero());
  const int group = std::max(1, std::ranges::max(ratios));
  for (int i = 0; i < ratios.size(); ++i)
    in.RefuseUnless(layers.nets.IsRecurrent(i) || ratios[i] == group, kRatios);
  layers.index = IndexSettings::FromGguf(in, s, {kRatios, group});
  layers.ngrams = NgramLayers::FromGguf(in, s);
  Finish(layers, s);
}

void ReadConfig(SettingReader& in, Settings& s) {
  s.streams = in.Count("hc_count", kStreams);
  Layers layers{DeltaNetLayers::FromConfig(in, /*experts=*/true, s),
                in.Count("hc_lowrank", kSmallCount)};
  s.routing.normalize = in.Flag("norm_topk_prob", true);
  const std::string gate = in.Text("output_gate_type", "silu");
  in.RefuseUnless(gate == "silu" || gate == "sigmoid", "output_gate_type");
  if (gate == "silu") layers.gate = GateActivation::kSilu;
  in.RefuseUnless(in.Count("indexer_kv_heads", kSmallCount, 1) == 1, "indexer_kv_heads");
  layers.index = IndexSettings::Read(
      in, s, {"indexer_n_heads", "indexer_head_dim", "indexer_budget"},
      {"indexer_compress_ratio", in.Count("indexer_compress_ratio", kSmallCount)});
  layers.ngrams = NgramLayers::FromConfig(in, s);
  Finish(layers, s);
}

}  // namespace

Family Qwen4Family() {
  Family family{.architectures = {{"qwen4exp", ReadGguf}}};
  for (const char* type : {"qwen4_moe", "qwen4_moe_text", "qwen4_exp", "qwen4_exp_text"}) {
    family.model_types.push_back({type, "qwen4exp", kDefaults, ReadConfig});
  }
  return family;
}

}  // namespace shoal
