#include "model/families/ngram_layers.h"

#include <algorithm>

#include "model/families/find_layers.h"

namespace shoal {
namespace {

constexpr TensorName kTable = {"per_layer_token_embd.weight",
                               "ple.ple_embedding.ngram_embedding.weight"};
constexpr TensorName kTablePart = {"", "ple.ple_embedding.ngram_embedding.shard_#.weight"};
constexpr TensorName kTableScale = {"per_layer_token_embd.scale",
                                    "ple.ple_embedding.ngram_embedding.weight_scale"};
constexpr TensorName kMultipliers = {"", "ple.ple_embedding.layer_multipliers"};
constexpr TensorName kOffsets = {"", "ple.ple_embedding.ngram_heads_offsets"};
constexpr TensorName kSizes = {"", "ple.ple_embedding.ngram_heads_vocab_sizes"};
constexpr TensorName kKey = {"ple_key.weight", "ple.key_proj.weight"};
constexpr TensorName kValue = {"ple_value.weight", "ple.value_proj.weight"};
constexpr TensorName kKeyNorm = {"ple_norm_key.weight", "ple.norm_key.weight"};
constexpr TensorName kQueryNorm = {"ple_norm_query.weight", "ple.norm_query.weight"};
constexpr TensorName kConvNorm = {"ple_norm_conv.weight", "ple.norm_conv.weight"};
constexpr TensorName kTaps = {"ple_conv1d.weight", "ple.conv1d.weight"};

constexpr CountRange kTokens = {2, NgramTable::kLongest};
constexpr CountRange kHeads = {1, 64};

// Taps are as far apart as an n-gram is long.
CountRange TapsFor(int tokens) { return {2, (kMostConvTaps - 1) / tokens + 1}; }

}  // namespace

void NgramLayers::PlaceLayers(SettingReader& in, const char* key, int first, Settings& s) {
  // Their rows pass through a buffer that is as wide as the streams.
  const int width = heads() * head_dim_;
  for (const int64_t layer : in.Integers(key)) {
    const bool fits = layer >= first && layer - first < s.layers.size() &&
                      width <= s.streams * s.width && columns_.size() < 8;
    in.RefuseUnless(fits, key);
    if (fits) columns_.emplace(layer - first, s.Carry(width));
  }
}

NgramLayers NgramLayers::FromGguf(SettingReader& in, Settings& s) {
  NgramLayers layers;
  if (in.Integers("ple.layers").empty()) return layers;
  in.RefuseUnless(in.Integers("ple.layers").size() == 1, "ple.layers");
  in.Ignore("ple.image_token_id");
  layers.tokens_ = in.Count("ple.ngram_size", kTokens);
  layers.heads_per_ngram_ = in.Count("ple.heads_per_ngram", kHeads);
  layers.head_dim_ = in.Count("embedding_length_per_layer_input", kSmallCount);
  layers.taps_ = in.Count("ple.conv_kernel", TapsFor(layers.tokens_));
  layers.boundary_ = in.Count("ple.eos_token_id", kSize.OrZero());
  const auto list = [&](const char* key, int size) {
    const std::span<const int64_t> values = in.Integers(key);
    in.RefuseUnless(values.size() == size, key);
    return std::vector(values.begin(), values.end());
  };
  layers.hash_ = {list("ple.layer_multipliers", layers.tokens_),
                  list("ple.head_offsets", layers.heads()),
                  list("ple.head_vocab_sizes", layers.heads())};
  layers.PlaceLayers(in, "ple.layers", 0, s);
  return layers;
}

NgramLayers NgramLayers::FromConfig(SettingReader& in, Settings& s) {
  NgramLayers layers;
  if (in.Integers("ple_layer_ids").empty()) return layers;
  layers.tokens_ = std::max(2, in.Count("ngram_size", kTokens, 3));
  layers.heads_per_ngram_ = in.Count("heads_per_ngram", kHeads, 8);
  const int width = in.Count("ple_embed_dim", kSize, s.width);
  in.RefuseUnless(width % layers.heads() == 0, "ple_embed_dim");
  layers.head_dim_ = width / layers.heads();
  layers.taps_ = in.Count("ple_conv_kernel_size", TapsFor(layers.tokens_), 4);
  const auto* ends = std::get_if<std::vector<int64_t>>(in.Find("eos_token_id"));
  layers.boundary_ = ends != nullptr && !ends->empty() ? static_cast<int>(ends->front())
                                                       : in.Count("eos_token_id", kSize.OrZero());
  layers.PlaceLayers(in, "ple_layer_ids", 1, s);
  return layers;
}

NgramTable NgramLayers::FindTable(TensorFinder& find, int layer) const {
  if (!find.is_gguf()) find.EnterLayer(layer);
  const Hash hash = find.is_gguf()
                        ? hash_
                        : Hash{find.ReadInt64(kMultipliers, tokens_),
                               find.ReadInt64(kOffsets, heads()), find.ReadInt64(kSizes, heads())};
  NgramTable table{.column = columns_.at(layer),
                   .boundary = boundary_,
                   .multipliers = {hash.multipliers.begin(), hash.multipliers.end()}};
  int64_t rows = 0;
  for (int part = 0; part == 0 || find.Has(kTablePart, part); ++part) {
    const TensorRef found =
        find.Table(find.Has(kTablePart) ? kTablePart : kTable, part, head_dim_, kTableScale);
    const TensorRef first = part == 0 ? found : table.parts[0];
    if (found.rows > first.rows || rows != int64_t{part} * first.rows ||
        found.file_type != first.file_type || found.encoding != first.encoding ||
        (found.scales && first.scales && found.scales->offset != first.scales->offset)) {
      find.Fail("the parts of the n-gram table are not alike");
    }
    table.parts.push_back(found);
    rows += found.rows;
  }
  for (int head = 0; head < heads(); ++head) {
    table.heads.push_back({2 + head / heads_per_ngram_, hash.offsets[head], hash.sizes[head]});
    if (hash.offsets[head] < 0 || hash.sizes[head] < 1 ||
        hash.sizes[head] > rows - hash.offsets[head]) {
      find.Fail("the n-gram table has too few rows for its heads");
    }
  }
  return table;
}

std::vector<NgramTable> NgramLayers::FindTables(TensorFinder& find) const {
  std::vector<NgramTable> tables;
  tables.reserve(columns_.size());
  for (const auto& [layer, column] : columns_) tables.push_back(FindTable(find, layer));
  return tables;
}

std::shared_ptr<const Module> NgramLayers::FindMixer(TensorFinder& find, const Settings& s,
                                                     int index) const {
  if (!columns_.contains(index)) return nullptr;
  const int all = s.streams * s.width;
  const int width = heads() * head_dim_;
  return std::make_shared<NgramMixer>(
      NgramMixerSpec{.streams = s.streams,
                     .column = columns_.at(index),
                     .taps = taps_,
                     .dilation = tokens_,
                     .key = find.Matrix(kKey, all, width),
                     .value = find.Matrix(kValue, s.width, width),
                     .key_norm = FindNorm(find, s, kKeyNorm, all),
                     .query_norm = FindNorm(find, s, kQueryNorm, all),
                     .conv_norm = FindNorm(find, s, kConvNorm, all),
                     .convolution = find.is_gguf() ? find.Flattened(kTaps, {all, taps_})
                                                   : find.Flattened(kTaps, {all, 1, taps_})});
}

}  // namespace shoal
