#ifndef SHOAL_WORKER_FORWARD_STATE_CACHE_H_
#define SHOAL_WORKER_FORWARD_STATE_CACHE_H_

#include <cstdint>
#include <map>
#include <span>
#include <vector>

#include "kernels/api/device.h"
#include "model/memory/footprint.h"

namespace shoal {

// The memory in which a stage's layers keep requests' state: KV pages, or recurrent slots. The
// coordinator decides what each page and slot holds.
class StateCache {
 public:
  // Both must outlive this.
  StateCache(const ModelSpec& spec, Device& device) : spec_(spec), device_(device) {}

  // Frees what the new plan cannot use.
  void Release(const Slice& slice, const RunShape& shape);
  // Allocates what that plan lacks, and tests it (a WrongResultError).
  absl::Status Allocate();

  const StatePools& pools() const { return pools_; }
  // As the layer's states().
  std::span<const DeviceBytes> of(int layer) const { return layers_.at(layer).states; }
  // The token in each place of each page, on the first stage of a model with n-grams.
  std::span<int32_t> page_tokens() { return layers_.at(0).page_tokens; }
  uint64_t allocated_bytes() const;
  // Changes whenever any is allocated, and so holds nothing.
  uint64_t generation() const { return generation_; }

 private:
  struct Layer {
    Allocation memory;
    std::vector<DeviceBytes> states;
    std::vector<int32_t> page_tokens;
  };

  const ModelSpec& spec_;
  Device& device_;
  int first_layer_ = 0;
  int end_layer_ = 0;
  RunShape shape_;
  StatePools pools_;
  std::map<int, Layer> layers_;
  uint64_t generation_ = 0;
};

}  // namespace shoal

#endif  // SHOAL_WORKER_FORWARD_STATE_CACHE_H_
