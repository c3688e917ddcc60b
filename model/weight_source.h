#ifndef SHOAL_MODEL_WEIGHT_SOURCE_H_
#define SHOAL_MODEL_WEIGHT_SOURCE_H_

#include <cstddef>
#include <cstdint>
#include <span>

#include "absl/status/status.h"
#include "common/status_macros.h"
#include "model/formats/chunk.h"
#include "model/model_spec.h"

namespace shoal {

// Where a model's bytes come from. Thread-safe.
class WeightSource {
 public:
  virtual ~WeightSource() = default;

  // Fills `out` from `offset` bytes into the tensor, as its file stores it.
  virtual absl::Status Read(const TensorRef& tensor, uint64_t offset, std::span<std::byte> out) = 0;
  // A hint that all of a matrix will be read soon.
  virtual void ReadAhead(const TensorRef& /*matrix*/) {}
  // Fills `out` with many small chunks in turn, of a table that is too large to load.
  virtual absl::Status ReadScattered(std::span<const Chunk> chunks, std::span<std::byte> out) {
    for (const Chunk& chunk : chunks) {
      SHOAL_RETURN_IF_ERROR(
          Read({.file = static_cast<int>(chunk.file)}, chunk.offset, out.first(chunk.size)));
      out = out.subspan(chunk.size);
    }
    return absl::OkStatus();
  }
};

}  // namespace shoal

#endif  // SHOAL_MODEL_WEIGHT_SOURCE_H_
