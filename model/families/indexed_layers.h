#ifndef SHOAL_MODEL_FAMILIES_INDEXED_LAYERS_H_
#define SHOAL_MODEL_FAMILIES_INDEXED_LAYERS_H_

#include <optional>
#include <vector>

#include "model/families/find_layers.h"
#include "model/families/setting_reader.h"

namespace shoal {

// The indexers of sparse attention.
struct IndexSettings {
  struct Keys {
    const char* heads = "index_n_heads";
    const char* dim = "index_head_dim";
    const char* budget = "index_topk";
  };
  struct Group {
    const char* key;  // To blame.
    int tokens;
  };

  static IndexSettings Read(SettingReader& in, const Settings& s, const Keys& keys,
                            Group group = {"", 1});
  static IndexSettings FromGguf(SettingReader& in, const Settings& s, Group group = {"", 1});
  // These two find the layers that use an earlier one's selection, and make room for it in the
  // stream. Unless the file says otherwise, the first `offset` layers have their own, and then
  // every `period`th.
  void ReadGgufSharing(SettingReader& in, int period, int offset, Settings& s);
  void ReadConfigSharing(SettingReader& in, Settings& s);

  // Latent attention with its indexer. `rope` is how that turns its queries and keys.
  MlaSpec FindIndexedMla(TensorFinder& find, const Settings& s, int index,
                         const RopeUse& rope) const;

  int heads = 0;
  int dim = 0;
  int budget = 0;  // As the model states it.
  int group = 1;
  std::vector<int> scores;  // By layer, whether it has its own. Any others have.
  std::optional<int> column;
};

// Whether a cache can have an entry for each so many tokens.
inline bool FitsPages(int ratio) {
  return ratio > 0 && (kPageTokens % ratio == 0 || ratio % kPageTokens == 0);
}

}  // namespace shoal

#endif  // SHOAL_MODEL_FAMILIES_INDEXED_LAYERS_H_
