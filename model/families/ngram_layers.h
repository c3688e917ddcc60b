#ifndef SHOAL_MODEL_FAMILIES_NGRAM_LAYERS_H_
#define SHOAL_MODEL_FAMILIES_NGRAM_LAYERS_H_

#include <cstdint>
#include <map>
#include <memory>
#include <vector>

#include "model/families/setting_reader.h"
#include "model/families/tensor_finder.h"

namespace shoal {

// The layers that take in hashed n-gram embeddings.
class NgramLayers {
 public:
  // Both make room in the stream.
  static NgramLayers FromGguf(SettingReader& in, Settings& s);
  static NgramLayers FromConfig(SettingReader& in, Settings& s);

  // It leaves the finder in some layer.
  std::vector<NgramTable> FindTables(TensorFinder& find) const;
  // Null unless the layer is one of them.
  std::shared_ptr<const Module> FindMixer(TensorFinder& find, const Settings& s, int index) const;

 private:
  struct Hash {
    std::vector<int64_t> multipliers;
    std::vector<int64_t> offsets;
    std::vector<int64_t> sizes;
  };

  int heads() const { return (tokens_ - 1) * heads_per_ngram_; }
  // `key` lists them, numbered from `first`.
  void PlaceLayers(SettingReader& in, const char* key, int first, Settings& s);
  NgramTable FindTable(TensorFinder& find, int layer) const;

  std::map<int, int> columns_;  // By layer.
  int tokens_ = 2;
  int heads_per_ngram_ = 1;
  int head_dim_ = 0;
  int taps_ = 0;
  int boundary_ = 0;
  Hash hash_;  // In GGUF. A folder has it in tensors.
};

}  // namespace shoal

#endif  // SHOAL_MODEL_FAMILIES_NGRAM_LAYERS_H_
