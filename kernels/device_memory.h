#ifndef SHOAL_KERNELS_DEVICE_MEMORY_H_
#define SHOAL_KERNELS_DEVICE_MEMORY_H_

#include <cstddef>
#include <cstdint>
#include <memory>
#include <type_traits>

#include "kernels/dtype.h"

namespace shoal {

// An array in a device's memory. Only that device's kernels may read through `data`.
template <typename T>
struct DeviceSpan {
  T* data = nullptr;
  size_t size = 0;

  bool empty() const { return size == 0; }
  DeviceSpan first(size_t count) const { return {data, count}; }
  DeviceSpan subspan(size_t offset, size_t count) const { return {data + offset, count}; }

  template <typename U>
  DeviceSpan<U> as() const {
    return {reinterpret_cast<U*>(data), size * sizeof(T) / sizeof(U)};
  }
  // NOLINTNEXTLINE(google-explicit-constructor): converts as a pointer does.
  operator DeviceSpan<const T>() const { return {data, size}; }
};

using DeviceBytes = DeviceSpan<std::byte>;

// Memory from a Device, freed on destruction. No queued work may still use it then.
class Allocation {
 public:
  using Free = void (*)(std::byte* data, size_t size);

  Allocation() = default;
  Allocation(std::byte* data, size_t size, Free free) : data_(data, Deleter{free, size}) {}

  std::byte* data() const { return data_.get(); }
  size_t size() const { return data_ ? data_.get_deleter().size : 0; }
  DeviceBytes bytes() const { return {data(), size()}; }

 private:
  struct Deleter {
    Free free;
    size_t size;
    void operator()(std::byte* data) const { free(data, size); }
  };
  std::unique_ptr<std::byte, Deleter> data_;
};

// Floats in device memory as [rows][heads][cols]. Strides count floats.
struct View {
  float* data = nullptr;
  int rows = 0;
  int heads = 1;
  int cols = 0;
  int64_t row_stride = 0;
  int64_t head_stride = 0;

  static View Dense(float* data, int rows, int heads, int cols) {
    return {data, rows, heads, cols, int64_t{heads} * cols, cols};
  }
  float* at(int row, int head = 0) const { return data + row * row_stride + head * head_stride; }
  View Rows(int first, int count) const {
    return {at(first), count, heads, cols, row_stride, head_stride};
  }
  View Cols(int first, int count) const {
    return {data + first, rows, heads, count, row_stride, head_stride};
  }
  // Splits each row of a view that has one head.
  View SplitHeads(int count) const {
    return {data, rows, count, cols / count, row_stride, cols / count};
  }
  // Joins heads that lie side by side.
  View JoinHeads() const { return {data, rows, 1, heads * cols, row_stride, 0}; }
};

// Weights in the device's own layout: `heads` matrices, each PackedMatrixBytes() long.
struct Matrix {
  DType type = DType::kF32;
  int rows = 0;
  int cols = 0;
  std::byte* data = nullptr;
  int heads = 1;
};

}  // namespace shoal

#endif  // SHOAL_KERNELS_DEVICE_MEMORY_H_
