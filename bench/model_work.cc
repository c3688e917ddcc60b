// Prints, as JSON, the least that a token of MODEL makes any engine read and multiply.
#include <iostream>

#include "common/status_macros.h"
#include "model/formats/checkpoint.h"
#include "model/load_spec.h"
#include "model/memory/footprint.h"
#include "nlohmann/json.hpp"

namespace shoal {
namespace {

struct Work {
  void Add(const TensorRef& matrix) {
    bytes += FileBytes(matrix, matrix.rows);
    multiply_adds += 1.0 * matrix.rows * matrix.cols;
  }
  void Add(std::span<const Parameter> parameters) {
    for (const Parameter& parameter : parameters) {
      if (!parameter.is_vector) Add(parameter.tensor);
    }
  }
  nlohmann::json Json() const { return {{"bytes", bytes}, {"multiply_adds", multiply_adds}}; }

  double bytes = 0;
  double multiply_adds = 0;
};

nlohmann::json WorkOf(const LayerSpec& layer) {
  Work mixer;
  nlohmann::json caches = nlohmann::json::array();
  for (const Module* module : layer.modules()) {
    if (module != layer.ffn.get()) mixer.Add(module->layout().parameters);
  }
  for (const StateSpec& state : layer.states()) {
    mixer.bytes += sizeof(float) * state.slot_floats;
    if (state.kind == StateKind::kRecurrent) continue;
    const CacheWork cache = CacheWorkOf(state, KvType::kF16);
    caches.push_back(
        {{"bytes", {{"f16", cache.bytes}, {"q8_0", CacheWorkOf(state, KvType::kQ8_0).bytes}}},
         {"multiply_adds", cache.multiply_adds},
         {"reach", cache.reach}});
  }
  double kv = 0;
  for (const Module* module : layer.modules()) {
    for (const Matrix& matrix : module->layout().kv_products) kv += 1.0 * matrix.rows * matrix.cols;
  }
  Work ffn;
  Work expert;
  const MoeSpec* moe = layer.moe();
  if (layer.ffn) ffn.Add(layer.ffn->layout().parameters);
  if (moe != nullptr) expert.Add(moe->experts[0].parameters());
  return {{"mixer", mixer.Json()},
          {"kv_multiply_adds", kv},
          {"caches", caches},
          {"ffn", ffn.Json()},
          {"expert", expert.Json()},
          {"experts", moe != nullptr ? moe->experts.size() : 0},
          {"top_k", moe != nullptr ? moe->routing.top_k : 0}};
}

absl::Status PrintWork(const std::string& path) {
  SHOAL_ASSIGN_OR_RETURN(const Checkpoint checkpoint, OpenCheckpoint(path));
  SHOAL_ASSIGN_OR_RETURN(const ModelSpec spec, LoadSpec(checkpoint));
  Work output;
  output.Add(spec.output);
  nlohmann::json work = {{"vocab", spec.vocab},
                         {"output", output.Json()},
                         {"last_full_layer", spec.last_full_layer()}};
  for (const LayerSpec& layer : spec.layers) work["layers"].push_back(WorkOf(layer));
  std::cout << work << "\n";
  return absl::OkStatus();
}

}  // namespace
}  // namespace shoal

int main(int argc, char** argv) {
  if (argc != 2) {
    std::cerr << "Usage: model_work MODEL\n";
    return 2;
  }
  const absl::Status printed = shoal::PrintWork(argv[1]);
  if (!printed.ok()) std::cerr << printed.message() << "\n";
  return printed.ok() ? 0 : 1;
}
