#ifndef SHOAL_MODEL_FAMILIES_SANDWICH_LAYERS_H_
#define SHOAL_MODEL_FAMILIES_SANDWICH_LAYERS_H_

#include "model/families/find_layers.h"
#include "model/families/setting_reader.h"

namespace shoal {

// Layers with a norm after each part as well as before it, whose local and global attention differ.
// Settings::head_dim and Settings::rope are the global layers'.
struct SandwichLayers {
  LayerSpec operator()(TensorFinder& find, const Settings& s, int index) const;
  void operator()(TensorFinder& find, const Settings& s, ModelSpec& spec) const;

  int local_head_dim = 0;
  int local_rope = 0;
  bool normed_values = false;             // With a scale for each layer's output.
  int first_borrower = kSmallCount.most;  // Layers from here on use an earlier one's KV.
  int input_dim = 0;                      // Of per-layer inputs,
  int input_column = 0;                   // and where the stream has them.
};

}  // namespace shoal

#endif  // SHOAL_MODEL_FAMILIES_SANDWICH_LAYERS_H_
