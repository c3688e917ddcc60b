#include "worker/tensor_reader.h"

#include <xxhash.h>

#include <algorithm>

#include "common/status_macros.h"
#include "kernels/row_codec.h"

namespace shoal {
namespace {

// Small enough to be packed while it is still in the CPU's cache.
constexpr size_t kChunkBytes = 1 << 20;

}  // namespace

absl::Status TensorReader::ReadRows(const TensorRef& tensor, int first, int count) {
  const size_t row_bytes =
      FileRowBytes(tensor.file_type, tensor.transposed ? tensor.rows : tensor.cols);
  raw_.resize(count * row_bytes);
  SHOAL_RETURN_IF_ERROR(source_.Read(tensor, first * row_bytes, raw_));
  digest_ = XXH3_64bits_withSeed(raw_.data(), raw_.size(), digest_);
  bytes_read_ += raw_.size();
  if (progress_ && !progress_(bytes_read_)) return absl::CancelledError("loading was cancelled");
  return absl::OkStatus();
}

std::span<const std::byte> TensorReader::Encode(DType type) {
  encoded_.resize(FileRowBytes(type, values_.size()));
  EncodeRow(type, values_, encoded_.data());
  return encoded_;
}

absl::Status TensorReader::ReadTransposed(const TensorRef& tensor, const Matrix& matrix) {
  SHOAL_RETURN_IF_ERROR(ReadRows(tensor, 0, tensor.cols));
  const size_t rows = tensor.rows;
  const size_t cols = tensor.cols;
  std::vector<float> stored(rows * cols);
  DecodeRow(tensor.file_type, raw_.data(), stored);
  values_.resize(stored.size());
  for (size_t row = 0; row < rows; ++row) {
    for (size_t col = 0; col < cols; ++col) values_[row * cols + col] = stored[col * rows + row];
  }
  return device_.LoadRows(matrix, 0, Encode(tensor.type));
}

absl::Status TensorReader::ReadMatrix(const TensorRef& tensor, std::byte* to) {
  const Matrix matrix{tensor.type, tensor.rows, tensor.cols, to};
  if (tensor.transposed) return ReadTransposed(tensor, matrix);
  const size_t group_bytes = kRowGroup * FileRowBytes(tensor.file_type, tensor.cols);
  const int chunk_rows = kRowGroup * std::max<size_t>(1, kChunkBytes / group_bytes);
  for (int first = 0; first < tensor.rows; first += chunk_rows) {
    const int count = std::min(chunk_rows, tensor.rows - first);
    SHOAL_RETURN_IF_ERROR(ReadRows(tensor, first, count));
    std::span<const std::byte> rows = raw_;
    if (tensor.type != tensor.file_type) {
      values_.resize(size_t{1} * count * tensor.cols);
      DecodeRow(tensor.file_type, raw_.data(), values_);
      rows = Encode(tensor.type);
    }
    SHOAL_RETURN_IF_ERROR(device_.LoadRows(matrix, first, rows));
  }
  return absl::OkStatus();
}

absl::Status TensorReader::ReadVector(const TensorRef& tensor, std::byte* to) {
  SHOAL_RETURN_IF_ERROR(ReadRows(tensor, 0, 1));
  values_.resize(tensor.cols);
  DecodeRow(tensor.file_type, raw_.data(), values_);
  device_.Upload(std::as_bytes(std::span(values_)), to);
  return device_.Wait(device_.Record(), kDeviceTimeout);
}

absl::Status TensorReader::ReadFfn(const FfnTensors& ffn, std::byte* slot) {
  const FfnShape shape = ffn.shape();
  SHOAL_RETURN_IF_ERROR(ReadMatrix(ffn.gate, slot));
  SHOAL_RETURN_IF_ERROR(ReadMatrix(ffn.up, slot + shape.up_offset()));
  return ReadMatrix(ffn.down, slot + shape.down_offset());
}

}  // namespace shoal
