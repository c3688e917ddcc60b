#ifndef SHOAL_MODEL_MODEL_SPEC_H_
#define SHOAL_MODEL_MODEL_SPEC_H_

#include <algorithm>
#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "absl/container/inlined_vector.h"
#include "model/formats/vision_file.h"
#include "model/layers/connections.h"
#include "model/layers/module.h"
#include "model/layers/moe.h"
#include "model/layers/ngrams.h"
#include "model/layers/prediction_input.h"
#include "model/rope_spec.h"
#include "model/tensor_ref.h"
#include "model/vision/tower_spec.h"

// A model as data: what one forward pass needs to run any architecture. A ModelSpec that a loader
// returns is consistent: every shape agrees, and every tensor lies inside its file.
namespace shoal {

// Any part may be null.
struct LayerSpec {
  std::shared_ptr<const Module> mixer;  // Its rows see those before them.
  std::shared_ptr<const Module> ffn;
  std::shared_ptr<const Connection> mixer_connection;
  std::shared_ptr<const Connection> ffn_connection;
  // These two change the stream in place.
  std::shared_ptr<const Module> before;
  std::shared_ptr<const Module> after;

  // Those that it has, in the order that their weights and states lie in memory.
  absl::InlinedVector<const Module*, 6> modules() const {
    absl::InlinedVector<const Module*, 6> present;
    for (const Module* module :
         std::initializer_list<const Module*>{mixer.get(), ffn.get(), mixer_connection.get(),
                                              ffn_connection.get(), before.get(), after.get()}) {
      if (module != nullptr) present.push_back(module);
    }
    return present;
  }
  std::vector<StateSpec> states() const {
    std::vector<StateSpec> all;
    for (const Module* module : modules())
      all.insert(all.end(), module->layout().states.begin(), module->layout().states.end());
    return all;
  }
  const MoeSpec* moe() const { return ffn && ffn->AsMoe() ? &ffn->AsMoe()->spec() : nullptr; }
};

struct ModelSpec {
  std::string name;
  std::string architecture;
  std::string path;  // As its Checkpoint's.
  std::vector<std::string> files;
  bool quantized_q8_0 = false;  // While loading.
  // Of the configuration and the tensor table, not of the weights or the paths.
  uint64_t header_digest = 0;
  // Settings of the arithmetic that a plain reading of the header does not give, as "KEY=VALUE
  // ...". Empty for most files. With header_digest, it decides the bits.
  std::string inferred;
  std::vector<std::string> conversions;  // What loading makes of weights, as sentences.

  int width = 0;
  int streams = 1;  // Residual streams, each `width` wide.
  int carried = 0;  // Floats that go from layer to layer beside those.
  int vocab = 0;
  int max_context = 0;
  float norm_epsilon = 0;
  float embedding_scale = 1;
  float residual_scale = 1;  // Multiplies what each mixer and FFN adds to the residual stream.
  float logit_scale = 1;
  float logit_cap = 0;  // If not zero, a logit x becomes cap * tanh(x / cap).
  RopeSpec rope;
  std::vector<RopeSpec> other_ropes;  // Modules number these from one.
  bool embeds = false;  // It was trained for its last token's hidden state, and not for text.

  TensorRef embedding;
  // These two fill what the stream carries.
  std::shared_ptr<const Module> input;
  std::vector<NgramTable> ngrams;
  std::vector<LayerSpec> layers;
  std::shared_ptr<const Connection> head;  // Makes one stream of several.
  std::optional<TensorRef> output_norm;
  TensorRef output;  // Equals `embedding` if they are tied.

  // Set in what one member of a group runs. See model_part.h.
  TensorPart part;
  Partition output_rows;

  // Set in a prediction layer, which has no embedding or output but its model's.
  std::shared_ptr<const PredictionInput> prediction_input;
  // What may draft tokens for it: its prediction layer, or a small model.
  std::shared_ptr<const ModelSpec> drafter;
  std::string unused_drafter;  // Why a prediction layer that it has is not that.

  // Set if it can see. The first stage runs it.
  std::shared_ptr<const TowerSpec> tower;
  VisionFile vision_file;
  std::string unused_tower;  // Why a tower that it has is not that.

  int stream_width() const { return streams * width + carried; }
  // The modules that come before the layers, and after.
  LayerSpec input_modules() const { return {.ffn = prediction_input, .after = input}; }
  LayerSpec output_modules() const { return {.mixer_connection = head}; }
  // No stage may begin after this layer, since later ones read its state.
  int last_stage_start() const {
    int last = static_cast<int>(layers.size()) - 1;
    for (const LayerSpec& layer : layers) {
      for (const StateSpec& state : layer.states())
        last = state.lender < 0 ? last : std::min(last, state.lender);
    }
    return last;
  }

  // Past this layer's state, a row matters only if its logits do. The last stage has it.
  int last_full_layer() const {
    int last = last_stage_start();
    for (int layer = last; layer < layers.size(); ++layer) {
      for (const StateSpec& state : layers[layer].states()) last = state.lender < 0 ? layer : last;
    }
    return last;
  }

  // A step must have room for so many, since they see each other.
  int two_way_tokens() const {
    return tower && tower->two_way != TwoWay::kNone ? tower->sizing.most_tokens : 0;
  }

  // Null if the model is dense.
  const MoeSpec* first_moe() const {
    for (const LayerSpec& layer : layers) {
      if (layer.moe() != nullptr) return layer.moe();
    }
    return nullptr;
  }
};

}  // namespace shoal

#endif  // SHOAL_MODEL_MODEL_SPEC_H_
