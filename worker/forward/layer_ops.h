#ifndef SHOAL_WORKER_FORWARD_LAYER_OPS_H_
#define SHOAL_WORKER_FORWARD_LAYER_OPS_H_

#include <span>

#include "kernels/api/device.h"
#include "model/layers/layer_context.h"
#include "worker/forward/model_runner.h"

// Runs a layer's modules on the residual stream.
namespace shoal {

// A micro-batch on the device.
struct Batch {
  View residual;  // The whole stream.
  StepPositions positions;
  const BatchBuffers* buffers = nullptr;
};

// Runs what comes before the layer's mixer.
void BeginLayer(ModelRunner& runner, int index, const Batch& batch);

// Does as the mixer's StoreKv, and leaves the stream as it is.
View StoreKv(ModelRunner& runner, int index, const Batch& batch);

// Adds the mixer's output, and then does as NormalizeForFfn.
void RunMixer(ModelRunner& runner, int index, const Batch& batch);

// Leaves the input of the layer's FFN, dense or not, in the scratch's `normed`.
void NormalizeForFfn(ModelRunner& runner, int index, const Batch& batch);

// Adds what the layer's FFN computes for every row: a dense FFN, a shared expert, or nothing.
void RunFfn(ModelRunner& runner, int index, const Batch& batch);

// A MoE layer is these in turn, with RunFfn before the last. Remote experts work between the first
// and the last. Fills the batch's routes and weights, and the scratch's expert_input, and counts
// the routes.
void RouteToExperts(ModelRunner& runner, int index, const Batch& batch);
// Before that: what the next layer's router would choose now, which is close to what it will.
DeviceSpan<const int32_t> GuessNextRoutes(ModelRunner& runner, int index, const Batch& batch);
// From expert_input to the batch's expert_outputs. It has no slots.
ExpertBatch ExpertBatchOf(ModelRunner& runner, int layer, int rows, const BatchBuffers& buffers);
void CombineExperts(ModelRunner& runner, int index, const Batch& batch);

// The bytes in a row of expert_input, and of expert_outputs.
size_t ExpertInputRowBytes(const MoeSpec& moe);
size_t ExpertOutputRowBytes(const MoeSpec& moe);

// Copies those rows of a stream to the scratch.
View GatherRows(ModelRunner& runner, View stream, std::span<const int32_t> rows);

// The hidden states that the model ends with, in the scratch's `normed`.
View FinalHidden(ModelRunner& runner, View stream);

// Returns the unscaled logits of at most kLogitRows rows, in the scratch. Their FinalHidden stays
// there too.
View RunOutputHead(ModelRunner& runner, View stream);
// The part of that in which a group's other members join.
View RunOutputMatrix(ModelRunner& runner, int rows);

// Fills the stream, but for any n-grams. For a prediction layer, it holds the hidden states
// beforehand.
void RunInput(ModelRunner& runner, const cluster::Step& step, DeviceSpan<const int32_t> tokens,
              const Batch& batch);

}  // namespace shoal

#endif  // SHOAL_WORKER_FORWARD_LAYER_OPS_H_
