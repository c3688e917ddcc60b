#ifndef SHOAL_WORKER_WEIGHTS_TENSOR_CONVERSION_H_
#define SHOAL_WORKER_WEIGHTS_TENSOR_CONVERSION_H_

#include <cstddef>
#include <span>

#include "absl/status/status.h"
#include "model/tensor_ref.h"
#include "model/weight_source.h"

// From what a file stores to what a device takes. The buffers have the sizes of a ReadBuffer.
namespace shoal {

// Fills `stored`, which has FileBytes for so many rows.
absl::Status ReadStoredRows(WeightSource& source, const TensorRef& tensor, int first_row, int rows,
                            std::span<std::byte> stored);

std::span<const float> ConvertVector(const TensorRef& tensor, const std::byte* stored,
                                     float* floats);
void ConvertRows(const TensorRef& tensor, int rows, const std::byte* stored, float* floats,
                 std::byte* converted);

// Decodes rows that were read one by one. Any scale is the same for all of the table.
absl::Status DecodeTableRows(WeightSource& source, const TensorRef& table, const std::byte* stored,
                             std::span<float> values);

}  // namespace shoal

#endif  // SHOAL_WORKER_WEIGHTS_TENSOR_CONVERSION_H_
