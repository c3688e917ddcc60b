// Prints, as JSON, the least that a token of MODEL makes any engine read and multiply.
#include <iostream>

#include "common/status_macros.h"
#include "model/checkpoint.h"
#include "model/footprint.h"
#include "model/load_spec.h"
#include "nlohmann/json.hpp"

namespace shoal {
namespace {

struct Work {
  void Add(const TensorRef& matrix) {
    bytes += FileBytes(matrix, matrix.rows);
    multiply_adds += 1.0 * matrix.rows * matrix.cols;
  }
  void Add(const FfnTensors& ffn) {
    for (const TensorRef& matrix : {ffn.gate, ffn.up, ffn.down}) Add(matrix);
  }
  nlohmann::json Json() const { return {{"bytes", bytes}, {"multiply_adds", multiply_adds}}; }

  double bytes = 0;
  double multiply_adds = 0;
};

nlohmann::json WorkOf(const LayerSpec& layer) {
  Work mixer;
  int heads = 0;
  if (const auto* gqa = std::get_if<GqaSpec>(&layer.mixer)) {
    heads = gqa->heads;
    for (const LinearSpec& linear : {gqa->query, gqa->key, gqa->value, gqa->output})
      mixer.Add(linear.weight);
  } else if (const auto* mla = std::get_if<MlaSpec>(&layer.mixer)) {
    heads = mla->heads;
    if (mla->query_down) mixer.Add(*mla->query_down);
    for (const TensorRef& matrix : {mla->query, mla->latent, mla->output}) mixer.Add(matrix);
    for (const TensorRef& matrix : mla->key_up) mixer.Add(matrix);
    for (const TensorRef& matrix : mla->value_up) mixer.Add(matrix);
  }
  Work position;
  if (const std::optional<KvShape> kv = KvShapeOf(layer, KvType::kF16))
    position = {1.0 * KvPageBytes(*kv) / kPageTokens, 1.0 * heads * (kv->key_dim + kv->value_dim)};

  Work ffn;
  Work expert;
  const MoeSpec* moe = layer.moe();
  if (const auto* dense = std::get_if<DenseSpec>(&layer.ffn)) ffn.Add(dense->ffn);
  if (moe != nullptr) {
    ffn.Add(moe->router);
    if (moe->shared) ffn.Add(*moe->shared);
    expert.Add(moe->experts[0]);
  }
  return {{"mixer", mixer.Json()},
          {"position", position.Json()},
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
  nlohmann::json work = {{"vocab", spec.vocab}, {"output", output.Json()}};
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
