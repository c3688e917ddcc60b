#ifndef SHOAL_MODEL_FAMILIES_FIND_LAYERS_H_
#define SHOAL_MODEL_FAMILIES_FIND_LAYERS_H_

#include <cstdint>
#include <memory>
#include <optional>
#include <vector>

#include "model/families/settings.h"
#include "model/families/tensor_finder.h"
#include "model/layers/dense_ffn.h"
#include "model/layers/gqa.h"
#include "model/layers/mla.h"
#include "model/layers/moe.h"
#include "model/model_spec.h"

// The parts of a layer that families share, under their usual names.
namespace shoal {

TensorRef FindNorm(TensorFinder& find, const Settings& s, const TensorName& name, int size);
std::optional<TensorRef> FindInputNorm(TensorFinder& find, const Settings& s,
                                       const TensorName& name);
// `form` says what is unusual about it.
GqaSpec FindGqa(TensorFinder& find, const Settings& s, const LayerSettings& layer,
                GqaSpec form = {});
MlaSpec FindMla(TensorFinder& find, const Settings& s, const LatentSettings& latent, int heads);
FfnTensors FindFfn(TensorFinder& find, const Settings& s, const tensor_names::Ffn& ffn,
                   int64_t hidden, int expert = 0);
DenseSpec FindDense(TensorFinder& find, const Settings& s, const LayerSettings& layer);
std::vector<FfnTensors> FindExperts(TensorFinder& find, const Settings& s);
MoeSpec FindMoe(TensorFinder& find, const Settings& s);
// Experts, a dense FFN, or null.
std::shared_ptr<const Module> FindPlainFfn(TensorFinder& find, const Settings& s,
                                           const LayerSettings& layer);

// Grouped-query or latent attention, then a dense FFN or experts.
LayerSpec FindPlainLayer(TensorFinder& find, const Settings& s, int index);

}  // namespace shoal

#endif  // SHOAL_MODEL_FAMILIES_FIND_LAYERS_H_
