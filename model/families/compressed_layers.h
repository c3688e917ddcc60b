#ifndef SHOAL_MODEL_FAMILIES_COMPRESSED_LAYERS_H_
#define SHOAL_MODEL_FAMILIES_COMPRESSED_LAYERS_H_

#include <map>
#include <memory>
#include <vector>

#include "model/families/indexed_layers.h"
#include "model/layers/compressed_attention.h"

namespace shoal {

// The settings and tensors of compressed attention.
class CompressedLayers {
 public:
  static CompressedLayers FromGguf(SettingReader& in, Settings& s);
  static CompressedLayers FromConfig(SettingReader& in, Settings& s);

  std::shared_ptr<const Module> Find(TensorFinder& find, const Settings& s, int index) const;

 private:
  // s.rope is that of layers that compress, and becomes that of the others.
  void AddRopes(SettingReader& in, const char* ratios_key, double plain_base, Settings& s);
  CompressorSpec FindCompressor(TensorFinder& find, const Settings& s, const TensorName& part,
                                int dim, int ratio) const;

  std::vector<int> ratios_;  // By layer. Zero for a window alone, as any further layer has.
  int window_ = 0;
  int query_rank_ = 0;
  int output_groups_ = 1;
  int output_rank_ = 0;
  IndexSettings index_;
  int compressing_rope_ = 0;
  std::map<int, int> inverse_ropes_;  // By rope.
  std::map<int, int> entry_ropes_;    // By ratio.
};

}  // namespace shoal

#endif  // SHOAL_MODEL_FAMILIES_COMPRESSED_LAYERS_H_
