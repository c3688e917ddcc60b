#ifndef SHOAL_MODEL_WEIGHT_SOURCE_H_
#define SHOAL_MODEL_WEIGHT_SOURCE_H_

#include <cstddef>
#include <cstdint>
#include <span>

#include "absl/status/status.h"
#include "model/model_spec.h"

namespace shoal {

// Where a model's bytes come from. Thread-safe.
class WeightSource {
 public:
  virtual ~WeightSource() = default;

  // Fills `out` from `offset` bytes into the tensor, as its file stores it.
  virtual absl::Status Read(const TensorRef& tensor, uint64_t offset, std::span<std::byte> out) = 0;
};

}  // namespace shoal

#endif  // SHOAL_MODEL_WEIGHT_SOURCE_H_
