#ifndef SHOAL_WORKER_LAYER_WEIGHTS_H_
#define SHOAL_WORKER_LAYER_WEIGHTS_H_

#include <cstdint>
#include <variant>

#include "kernels/device.h"
#include "model/model_spec.h"
#include "worker/tensor_reader.h"

// A layer's tensors on a device. Each struct mirrors the spec of the same name; what the spec
// lacks is empty here.
namespace shoal {

using DeviceVector = DeviceSpan<const float>;

struct Linear {
  Matrix weight;
  DeviceVector bias;

  Product Into(View out) const { return {weight, bias, out}; }
};

struct GqaWeights {
  DeviceVector norm;
  Linear query;
  Linear key;
  Linear value;
  Linear output;
  DeviceVector query_norm;
  DeviceVector key_norm;
};

struct MlaWeights {
  DeviceVector norm;
  Linear query_down;
  DeviceVector query_norm;
  Linear query;
  Linear latent;
  DeviceVector latent_norm;
  Linear key_up;
  Linear value_up;
  Linear output;
};

struct DenseWeights {
  DeviceVector norm;
  const std::byte* slot;
};

struct MoeWeights {
  DeviceVector norm;
  Linear router;
  DeviceVector choice_bias;
  const std::byte* shared_slot;
};

struct LayerWeights {
  Allocation memory;
  Receipt receipt;
  std::variant<std::monostate, GqaWeights, MlaWeights> mixer;
  std::variant<std::monostate, DenseWeights, MoeWeights> ffn;
};

// Loads all of a layer but its routed experts.
absl::StatusOr<LayerWeights> LoadLayer(const LayerSpec& spec, Device& device, TensorReader& reader);

}  // namespace shoal

#endif  // SHOAL_WORKER_LAYER_WEIGHTS_H_
