#ifndef SHOAL_WORKER_TENSOR_READER_H_
#define SHOAL_WORKER_TENSOR_READER_H_

#include <cstddef>
#include <cstdint>
#include <functional>
#include <span>
#include <utility>
#include <vector>

#include "kernels/device.h"
#include "model/weight_source.h"

namespace shoal {

// The longest that a worker waits for its own device.
inline constexpr absl::Duration kDeviceTimeout = absl::Minutes(5);

// Told the bytes read so far. Returning false cancels the load.
using LoadProgress = std::function<bool(uint64_t bytes)>;

// Copies tensors from model files to a device, converting them as their TensorRef says. It reads
// through a small buffer, so the worker's memory holds no second copy.
class TensorReader {
 public:
  TensorReader(WeightSource& source, Device& device, LoadProgress progress)
      : source_(source), device_(device), progress_(std::move(progress)) {}

  absl::Status ReadMatrix(const TensorRef& tensor, std::byte* to);
  absl::Status ReadVector(const TensorRef& tensor, std::byte* to);
  absl::Status ReadFfn(const FfnTensors& ffn, std::byte* slot);

  // A digest of the bytes read since the last call.
  uint64_t TakeDigest() { return std::exchange(digest_, 0); }

 private:
  // Fills raw_ with rows as the file has them.
  absl::Status ReadRows(const TensorRef& tensor, int first, int count);
  absl::Status ReadTransposed(const TensorRef& tensor, const Matrix& matrix);
  std::span<const std::byte> Encode(DType type);

  WeightSource& source_;
  Device& device_;
  LoadProgress progress_;
  std::vector<std::byte> raw_;
  std::vector<float> values_;
  std::vector<std::byte> encoded_;
  uint64_t bytes_read_ = 0;
  uint64_t digest_ = 0;
};

}  // namespace shoal

#endif  // SHOAL_WORKER_TENSOR_READER_H_
