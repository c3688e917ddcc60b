#include "model/families/indexed_layers.h"

#include <algorithm>

#include "model/families/config_settings.h"

namespace shoal {
namespace {

constexpr TensorName kIndexer = {"indexer.", "self_attn.indexer."};
constexpr TensorName kPoolGates = {"indexer_compressor_gate.weight",
                                   "self_attn.indexer.index_kpool_compress_gate"};
constexpr TensorName kPoolBias = {"indexer_compressor_ape.weight",
                                  "self_attn.indexer.index_kpool_compress_ape"};

bool Scores(int layer, int period, int offset) {
  return std::max(layer - offset + 1, 0) % period == 0;
}

// A selection must have been made before it is shared.
void Share(SettingReader& in, const char* key, IndexSettings& index, Settings& s) {
  bool made = false;
  bool shared = false;
  for (int i = 0; i < s.layers.size(); ++i) {
    if (s.layers[i].heads == 0) continue;
    made |= index.scores[i] != 0;
    shared |= index.scores[i] == 0;
    in.RefuseUnless(made, key);
  }
  if (shared) index.column = s.Carry(index.budget / index.group);
}

}  // namespace

IndexSettings IndexSettings::Read(SettingReader& in, const Settings& s, const Keys& keys,
                                  Group group) {
  IndexSettings index{in.Count(keys.heads, kSmallCount), in.Count(keys.dim, {1, kMostIndexDim}),
                      in.Count(keys.budget, {1, 1 << 16}), group.tokens};
  in.RefuseUnless(index.dim % 8 == 0 && index.dim >= s.rope.dims, keys.dim);
  in.RefuseUnless(index.heads * index.dim <= kMostIndexFloats, keys.heads);
  in.RefuseUnless(FitsPages(group.tokens) && index.budget % group.tokens == 0, group.key);
  return index;
}

IndexSettings IndexSettings::FromGguf(SettingReader& in, const Settings& s, Group group) {
  return Read(
      in, s,
      {"attention.indexer.head_count", "attention.indexer.key_length", "attention.indexer.top_k"},
      group);
}

void IndexSettings::ReadGgufSharing(SettingReader& in, int period, int offset, Settings& s) {
  constexpr char kTypes[] = "attention.indexer.types";
  for (int i = 0; i < s.layers.size(); ++i) scores.push_back(Scores(i, period, offset));
  if (in.Has(kTypes)) scores = in.PerLayer(kTypes, s.layers.size(), {0, 1});
  Share(in, kTypes, *this, s);
}

void IndexSettings::ReadConfigSharing(SettingReader& in, Settings& s) {
  constexpr char kPattern[] = "index_topk_pattern";
  const int period = std::max(1, in.Count("index_topk_freq", kSmallCount.OrZero(), 1));
  const int offset = in.Count("index_skip_topk_offset", kSmallCount.OrZero(), 2);
  const std::string letters = in.Text(kPattern, "");
  in.RefuseUnless(letters.empty() || (letters.size() >= s.layers.size() &&
                                      letters.find_first_not_of("FS") == letters.npos),
                  kPattern);
  for (int i = 0; i < s.layers.size(); ++i) {
    int own = i < letters.size() ? letters[i] == 'F' : Scores(i, period, offset);
    for (const char* list : {kPattern, "indexer_types"})
      own = config_settings::ReadLayerType(in, list, i, {"shared", "full"}, own);
    scores.push_back(own);
  }
  Share(in, "indexer_types", *this, s);
}

MlaSpec IndexSettings::FindIndexedMla(TensorFinder& find, const Settings& s, int index,
                                      const RopeUse& rope) const {
  const LatentSettings latent = s.latent.value_or(LatentSettings());
  if (latent.query_rank == 0) find.Fail("an indexer needs latent attention with a query rank");
  MlaSpec mla = FindMla(find, s, latent, std::max(1, s.layers[index].heads));
  // A prediction layer's stream carries nothing.
  IndexerSpec& indexer = mla.indexer.emplace(
      IndexerSpec{group, budget / group, {}, s.carried > 0 ? column : std::nullopt});
  if (index < scores.size() && scores[index] == 0) {
    find.SkipLayer(find.is_gguf() ? "indexer" : kIndexer.hugging_face);
    return mla;
  }
  const auto name = [](const char* gguf, const char* hugging_face) {
    return PrefixedName(kIndexer, {gguf, hugging_face});
  };
  IndexerSpec::Scorer scorer{
      .keys = {.dim = dim,
               .ratio = group,
               .values = find.Matrix(name("attn_k.weight", "wk.weight"), dim, s.width),
               .layer_norm =
                   CompressorSpec::LayerNorm{
                       find.Vector(name("k_norm.weight", "k_norm.weight"), dim),
                       find.Vector(name("k_norm.bias", "k_norm.bias"), dim)},
               .rope = rope},
      .query = find.Matrix(name("attn_q_b.weight", "wq_b.weight"), heads * dim, latent.query_rank),
      .query_rope = rope,
      .head_weights = find.Unquantized(name("proj.weight", "weights_proj.weight"), heads, s.width)};
  if (find.Has(kPoolGates) || group > 1) {
    scorer.keys.gates = {find.Matrix(kPoolGates, dim, s.width),
                         find.Flattened(kPoolBias, {group, dim})};
  }
  indexer.scorer = scorer;
  return mla;
}

}  // namespace shoal
