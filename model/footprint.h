#ifndef SHOAL_MODEL_FOOTPRINT_H_
#define SHOAL_MODEL_FOOTPRINT_H_

#include <cstddef>
#include <cstdint>
#include <map>
#include <optional>
#include <vector>

#include "absl/status/status.h"
#include "model/model_spec.h"

// The memory that a slice of a model takes. The planner adds these sizes up and the worker
// allocates the very same ones, so a plan cannot disagree with what is allocated.
namespace shoal {

inline constexpr int kMaxStepSequences = 256;
inline constexpr int kMaxStepRows = 16384;
// Logits are computed this many rows at a time.
inline constexpr int kLogitRows = 32;

// What all of a plan's workers agree on.
struct RunShape {
  int context = 0;
  int kv_pages = 0;
  KvType kv_type = KvType::kF16;
  int step_rows = 0;  // The most tokens in a micro-batch.

  bool operator==(const RunShape&) const = default;
};

// What one worker holds.
struct Slice {
  int first_layer = 0;
  int end_layer = 0;
  std::map<int, std::vector<int>> experts;  // By layer, ascending.
  // If not zero, its experts stay on disk, and a cache of at most this size holds those in use.
  uint64_t expert_cache_bytes = 0;

  bool has_stage() const { return end_layer > first_layer; }
  bool embeds() const { return has_stage() && first_layer == 0; }
  bool samples(const ModelSpec& spec) const {
    return has_stage() && end_layer == spec.layers.size();
  }
  int expert_count() const;
};

// Fails if the model cannot run in this shape, saying what to change.
absl::Status CheckRunShape(const ModelSpec& spec, const RunShape& shape);

size_t MatrixBytes(const TensorRef& tensor);
size_t VectorBytes(const TensorRef& tensor);
// All but its routed experts.
size_t LayerBytes(const LayerSpec& layer);
// A table with a pointer for each of the layer's experts, then `count` slots.
size_t ExpertTableBytes(const MoeSpec& moe);
size_t ExpertBytes(const MoeSpec& moe, size_t count);

// The smallest expert cache that can run the model.
size_t LeastExpertCacheBytes(const ModelSpec& spec);

std::optional<KvShape> KvShapeOf(const LayerSpec& layer, KvType type);
size_t KvBytes(const LayerSpec& layer, const RunShape& shape);

// Bytes, each a multiple of kDeviceAlignment. worker/scratch.h says what each buffer is for.
struct ScratchSizes {
  struct Lane {
    size_t residual = 0;
    size_t angles = 0;
    size_t sequences = 0;
    size_t pages = 0;
    size_t routes = 0;
    size_t route_weights = 0;
    size_t expert_outputs = 0;
  };

  int lanes = 1;
  Lane lane;
  size_t normed = 0;
  size_t temporary = 0;
  size_t index = 0;
  size_t expert_input = 0;
  size_t gathered = 0;
  size_t workspace = 0;
  size_t clock = kDeviceAlignment;
  size_t expert_counts = 0;
  size_t staging = 0;  // On the host.

  size_t device_bytes() const;
};

ScratchSizes ScratchOf(const ModelSpec& spec, const Slice& slice, const RunShape& shape,
                       int threads);

struct Footprint {
  uint64_t weights = 0;
  uint64_t kv = 0;
  uint64_t scratch = 0;
  uint64_t reserve = 0;  // For a GPU's CUDA context and NCCL. The planner adds it.

  uint64_t total() const { return weights + kv + scratch + reserve; }
};

Footprint FootprintOf(const ModelSpec& spec, const Slice& slice, const RunShape& shape,
                      int threads);

}  // namespace shoal

#endif  // SHOAL_MODEL_FOOTPRINT_H_
