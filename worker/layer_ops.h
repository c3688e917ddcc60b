#ifndef SHOAL_WORKER_LAYER_OPS_H_
#define SHOAL_WORKER_LAYER_OPS_H_

#include "kernels/device.h"
#include "worker/holdings.h"

// The arithmetic of a layer, written once for every architecture and device.
namespace shoal {

// A micro-batch on the device.
struct Batch {
  View residual;
  DeviceSpan<const float> angles;
  PagedBatch paging;
};

// Adds the layer's attention, if it has any, to the residual stream, and then does as
// NormalizeForFfn.
void RunMixer(Holdings& holdings, int layer, const Batch& batch);

// Leaves the input of the layer's FFN, dense or not, in the scratch's `normed`.
void NormalizeForFfn(Holdings& holdings, int layer, View residual);

// Adds the layer's dense FFN, if it has one.
void RunDenseFfn(Holdings& holdings, int layer, View residual);

// A MoE layer is these four in turn. Remote experts work between the first and the last.
// Fills the lane's routes and weights, and the scratch's expert_input, and adds to `counts`.
void RouteToExperts(Holdings& holdings, int layer, View residual, const Lane& lane,
                    DeviceSpan<uint64_t> counts);
// From expert_input to the lane's expert_outputs, for the experts that are held here.
absl::Status RunHeldExperts(Holdings& holdings, int layer, int rows, const Lane& lane);
void RunSharedExpert(Holdings& holdings, int layer, View residual);
void CombineExperts(Holdings& holdings, int layer, View residual, const Lane& lane);

// The bytes in a row of expert_input, and of expert_outputs.
size_t ExpertInputRowBytes(const MoeSpec& moe);
size_t ExpertOutputRowBytes(const MoeSpec& moe);

// Returns the unscaled logits of at most kLogitRows rows, in the scratch.
View RunOutputHead(Holdings& holdings, View residual);

}  // namespace shoal

#endif  // SHOAL_WORKER_LAYER_OPS_H_
