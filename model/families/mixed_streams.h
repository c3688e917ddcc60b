#ifndef SHOAL_MODEL_FAMILIES_MIXED_STREAMS_H_
#define SHOAL_MODEL_FAMILIES_MIXED_STREAMS_H_

#include <memory>

#include "model/families/setting_reader.h"
#include "model/families/tensor_finder.h"

namespace shoal {

// Manifold-constrained hyper-connections.
struct MixedStreamsSettings {
  // Both set s.streams.
  static MixedStreamsSettings FromGguf(SettingReader& in, Settings& s);
  static MixedStreamsSettings FromConfig(SettingReader& in, Settings& s);

  void Connect(TensorFinder& find, const Settings& s, LayerSpec& layer) const;
  // `part` begins its tensors' names.
  std::shared_ptr<const Connection> Find(TensorFinder& find, const Settings& s,
                                         const TensorName& part, bool writes) const;

  int iterations;
  float epsilon;
};

}  // namespace shoal

#endif  // SHOAL_MODEL_FAMILIES_MIXED_STREAMS_H_
