#ifndef SHOAL_KERNELS_CUDA_PROLOGUE_BUILDER_H_
#define SHOAL_KERNELS_CUDA_PROLOGUE_BUILDER_H_

#include <cstddef>
#include <cstdint>
#include <initializer_list>
#include <vector>

#include "kernels/api/device_memory.h"
#include "kernels/cuda/prologue.h"

namespace shoal::cuda {

// Memory that an operation uses row by row.
struct RowMemory {
  RowMemory(const void* rows, int64_t row_bytes)
      : first(reinterpret_cast<intptr_t>(rows)), bytes(row_bytes), stride(row_bytes) {}
  RowMemory(const View& view)  // NOLINT(google-explicit-constructor)
      : RowMemory(view.data, sizeof(float) * ((view.heads - 1) * view.head_stride + view.cols)) {
    stride = sizeof(float) * view.row_stride;
  }
  // For an operation that does not say what it uses.
  static RowMemory All() {
    RowMemory all(nullptr, INT64_MAX / 2);
    all.first = 1;
    all.stride = 0;
    return all;
  }

  intptr_t first;
  int64_t bytes;
  int64_t stride;
};

// Collects small operations, with a barrier between two only where a row may depend on another.
class PrologueBuilder {
 public:
  // False if there is no room.
  bool Add(OpKind kind, const void* op, size_t size, const OpShape& shape,
           std::initializer_list<RowMemory> memory);

  const Prologue& prologue() const { return prologue_; }
  size_t shared_bytes() const { return shared_bytes_; }
  void Clear();

 private:
  Prologue prologue_ = {};
  size_t used_ = 0;
  size_t shared_bytes_ = 0;
  std::vector<RowMemory> phase_memory_;
};

}  // namespace shoal::cuda

#endif  // SHOAL_KERNELS_CUDA_PROLOGUE_BUILDER_H_
