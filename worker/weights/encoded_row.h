#ifndef SHOAL_WORKER_WEIGHTS_ENCODED_ROW_H_
#define SHOAL_WORKER_WEIGHTS_ENCODED_ROW_H_

#include <cstddef>
#include <span>

#include "model/tensor_ref.h"

namespace shoal {

// One row of a matrix in any TensorRef::Encoding, with its own row of each kind of scale.
class EncodedRow {
 public:
  EncodedRow(const TensorRef& tensor, const std::byte* codes, const std::byte* scales,
             const std::byte* factor);

  void Decode(std::span<float> values) const;
  // To tensor.type. Four-bit codes stay as they are wherever that type has them.
  void Convert(std::span<float> room, std::byte* to) const;

 private:
  int Nibble(int col) const;
  float ScaleAt(int col) const;  // With the factor.
  void PackNibbles(int first, std::byte* to) const;
  void PackFp4K(int first, std::byte* to) const;

  const TensorRef& tensor_;
  const std::byte* codes_;
  const std::byte* scales_;
  float factor_ = 1;
};

}  // namespace shoal

#endif  // SHOAL_WORKER_WEIGHTS_ENCODED_ROW_H_
