#ifndef SHOAL_MODEL_FAMILIES_DELTA_NET_LAYERS_H_
#define SHOAL_MODEL_FAMILIES_DELTA_NET_LAYERS_H_

#include <memory>
#include <vector>

#include "model/families/find_layers.h"
#include "model/families/setting_reader.h"
#include "model/layers/delta_net.h"

namespace shoal {

// Gated delta nets, with gated attention in every few layers, and a gated shared expert.
struct DeltaNetLayers {
  // `reordered` is whether a GGUF file's value heads are, if it does not say.
  static DeltaNetLayers FromGguf(const Checkpoint& checkpoint, SettingReader& in, bool reordered,
                                 Settings& s);
  static DeltaNetLayers FromConfig(SettingReader& in, bool experts, Settings& s);

  bool IsRecurrent(int index) const { return index < recurrent.size() && recurrent[index] != 0; }
  LayerSpec operator()(TensorFinder& find, const Settings& s, int index) const;
  DeltaNetSpec FindDeltaNet(TensorFinder& find, const Settings& s) const;
  std::shared_ptr<const Module> FindFfnOf(TensorFinder& find, const Settings& s, int index) const;

  DeltaShape shape;
  int taps;
  std::vector<int> recurrent;  // By layer.
  int shared_ffn = 0;
};

}  // namespace shoal

#endif  // SHOAL_MODEL_FAMILIES_DELTA_NET_LAYERS_H_
