#include "model/families/compressed_layers.h"

#include <utility>

#include "model/families/config_settings.h"
#include "model/families/gguf_settings.h"

namespace shoal {
namespace {

namespace config = config_settings;

// Layers with the first have overlapping groups and an indexer.
constexpr int kIndexedRatio = 4;
constexpr int kHeavyRatio = 128;

constexpr TensorName kQueryDown = {"attn_q_a.weight", "attn.wq_a.weight"};
constexpr TensorName kQueryNorm = {"attn_q_a_norm.weight", "attn.q_norm.weight"};
constexpr TensorName kQuery = {"attn_q_b.weight", "attn.wq_b.weight"};
constexpr TensorName kLatent = {"attn_kv.weight", "attn.wkv.weight"};
constexpr TensorName kLatentNorm = {"attn_kv_a_norm.weight", "attn.kv_norm.weight"};
constexpr TensorName kSinks = {"attn_sinks.weight", "attn.attn_sink"};
constexpr TensorName kOutputDown = {"attn_output_a.weight", "attn.wo_a.weight"};
constexpr TensorName kOutput = {"attn_output_b.weight", "attn.wo_b.weight"};
constexpr TensorName kIndexQuery = {"indexer.attn_q_b.weight", "attn.indexer.wq_b.weight"};
constexpr TensorName kIndexWeights = {"indexer.proj.weight", "attn.indexer.weights_proj.weight"};

RopeSpec Inverse(RopeSpec rope) {
  for (float& frequency : rope.frequencies) frequency = -frequency;
  return rope;
}

}  // namespace

void CompressedLayers::AddRopes(SettingReader& in, const char* ratios_key, double plain_base,
                                Settings& s) {
  for (const int ratio : ratios_)
    in.RefuseUnless(ratio == 0 || ratio == kIndexedRatio || ratio == kHeavyRatio, ratios_key);
  in.RefuseUnless(s.rope.base > 1 && s.rope.factor >= 1, "compress_rope_theta");
  s.pairing = RopePairing::kAdjacent;
  s.context = s.max_context();
  RopeSpec compressing = MakeRope(s.rope, s.pairing);
  s.rope = {.dims = s.rope.dims, .base = plain_base};
  inverse_ropes_[0] = s.AddRope(Inverse(MakeRope(s.rope, s.pairing)));
  compressing.magnitude = 1;
  compressing_rope_ = s.AddRope(compressing);
  inverse_ropes_[compressing_rope_] = s.AddRope(Inverse(compressing));
  for (const int ratio : {kIndexedRatio, kHeavyRatio}) {
    compressing.lag = ratio - 1;
    entry_ropes_[ratio] = s.AddRope(compressing);
  }
}

CompressedLayers CompressedLayers::FromGguf(SettingReader& in, Settings& s) {
  constexpr char kRatios[] = "attention.compress_ratios";
  CompressedLayers layers;
  gguf_settings::ReadAttention(in, s);
  const std::span<const int64_t> ratios = in.Integers(kRatios);
  in.RefuseUnless(ratios.size() >= s.layers.size(), kRatios);
  layers.ratios_.assign(ratios.begin(), ratios.end());
  layers.window_ = in.Count(gguf_settings::kWindow, kPositions);
  layers.query_rank_ = in.Count("attention.q_lora_rank", kSize);
  layers.output_groups_ = in.Count("attention.output_group_count", kSmallCount);
  layers.output_rank_ = in.Count("attention.output_lora_rank", kSmallCount);
  layers.index_ = IndexSettings::FromGguf(in, s);
  const double plain_base =
      std::exchange(s.rope.base, in.Positive("attention.compress_rope_freq_base"));
  layers.AddRopes(in, kRatios, plain_base, s);
  return layers;
}

CompressedLayers CompressedLayers::FromConfig(SettingReader& in, Settings& s) {
  constexpr int kRatios[] = {0, kIndexedRatio, kHeavyRatio};
  CompressedLayers layers;
  s.rope.dims = s.head_dim = in.Count("head_dim", kSmallCount);
  const bool by_kind = in.HasGroup("rope_parameters.compress.");
  config::ReadRope(in, /*partial=*/true, s, by_kind ? "compress." : "");
  s.rope.dims = in.Count("qk_rope_head_dim", kSmallCount, s.rope.dims);
  const double plain_base = by_kind
                                ? in.Positive("rope_parameters.main.rope_theta")
                                : std::exchange(s.rope.base, in.Positive("compress_rope_theta"));
  in.Ignore("rope_parameters.main.partial_rotary_factor");
  in.RefuseUnless(in.Text("rope_parameters.main.rope_type", "default") == "default",
                  "rope_parameters.main.rope_type");
  in.Count("compress_rates.compressed_sparse_attention", {kIndexedRatio, kIndexedRatio},
           kIndexedRatio);
  in.Count("compress_rates.heavily_compressed_attention", {kHeavyRatio, kHeavyRatio}, kHeavyRatio);
  const std::span<const int64_t> ratios = in.Integers("compress_ratios");
  for (int i = 0; i < s.layers.size(); ++i) {
    const int type = config::ReadLayerType(
        in, "layer_types", i,
        {"sliding_attention", "compressed_sparse_attention", "heavily_compressed_attention"},
        i > 2 && i % 2 == 1 ? 1 : 2);
    layers.ratios_.push_back(i < ratios.size() && !in.Has("layer_types.0")
                                 ? static_cast<int>(ratios[i])
                                 : kRatios[type]);
  }
  layers.window_ = in.Count("sliding_window", kPositions);
  layers.query_rank_ = in.Count("q_lora_rank", kSize);
  layers.output_groups_ = in.Count("o_groups", kSmallCount);
  layers.output_rank_ = in.Count("o_lora_rank", kSmallCount);
  layers.index_ = IndexSettings::Read(in, s, {});
  layers.AddRopes(in, "compress_ratios", plain_base, s);
  return layers;
}

CompressorSpec CompressedLayers::FindCompressor(TensorFinder& find, const Settings& s,
                                                const TensorName& part, int dim, int ratio) const {
  const int rows = (ratio == kIndexedRatio ? 2 : 1) * dim;
  return {.dim = dim,
          .ratio = ratio,
          .values = find.Matrix(PrefixedName(part, {"kv.weight", "wkv.weight"}), rows, s.width),
          .gates =
              CompressorSpec::Gates{
                  find.Matrix(PrefixedName(part, {"gate.weight", "wgate.weight"}), rows, s.width),
                  find.Flattened(PrefixedName(part, {"ape.weight", "ape"}), {ratio, rows})},
          .norm = find.Vector(PrefixedName(part, {"norm.weight", "norm.weight"}), dim),
          .rope = {entry_ropes_.at(ratio), /*at_end=*/true}};
}

std::shared_ptr<const Module> CompressedLayers::Find(TensorFinder& find, const Settings& s,
                                                     int index) const {
  const int ratio = index < ratios_.size() ? ratios_[index] : 0;
  const int heads = s.layers[index].heads;
  const int rope = ratio > 0 ? compressing_rope_ : 0;
  if (heads == 0 || heads % output_groups_ != 0) find.Fail("the heads do not fill their groups");
  CompressedAttentionSpec spec{
      .heads = heads,
      .window = window_,
      .rope = rope,
      .inverse_rope = inverse_ropes_.at(rope),
      .norm = find.Vector(tensor_names::kAttentionNorm, s.width),
      .query_down = find.Matrix(kQueryDown, query_rank_, s.width),
      .query_norm = find.Vector(kQueryNorm, query_rank_),
      .query = find.Matrix(kQuery, heads * s.head_dim, query_rank_),
      .latent = find.Matrix(kLatent, s.head_dim, s.width),
      .latent_norm = find.Vector(kLatentNorm, s.head_dim),
      .sinks = find.Vector(kSinks, heads),
      .output = find.Matrix(kOutput, s.width, output_groups_ * output_rank_)};
  const TensorRef groups =
      find.Matrix(kOutputDown, output_groups_ * output_rank_, heads / output_groups_ * s.head_dim);
  for (int group = 0; group < output_groups_; ++group)
    spec.output_down.push_back(RowsOf(groups, group * output_rank_, output_rank_));
  if (ratio > 0)
    spec.compressor =
        FindCompressor(find, s, {"attn_compressor_", "attn.compressor."}, s.head_dim, ratio);
  if (ratio == kIndexedRatio) {
    spec.indexer = {
        ratio, index_.budget,
        IndexerSpec::Scorer{
            .keys = FindCompressor(find, s, {"indexer_compressor_", "attn.indexer.compressor."},
                                   index_.dim, ratio),
            .query = find.Matrix(kIndexQuery, index_.heads * index_.dim, query_rank_),
            .query_rope = {rope, /*at_end=*/true},
            .head_weights = find.Unquantized(kIndexWeights, index_.heads, s.width)}};
  }
  return std::make_shared<CompressedAttention>(std::move(spec));
}

}  // namespace shoal
