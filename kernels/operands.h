#ifndef SHOAL_KERNELS_OPERANDS_H_
#define SHOAL_KERNELS_OPERANDS_H_

#include <cstddef>
#include <cstdint>

#include "kernels/device_memory.h"
#include "kernels/shapes.h"

// What a Device's operations take. GPU kernels include this, so it needs no library.
namespace shoal {

// out = matrix * x + bias, head by head.
struct Product {
  Matrix matrix;
  DeviceSpan<const float> bias;  // May be empty.
  View out;
};

// Heads to normalize in place, unless `weight` is empty, and then to rotate. The two views are
// parts of the same heads.
struct RotatedHeads {
  View normed;
  DeviceSpan<const float> weight;
  View rotated;
};

struct KvCache {
  KvShape shape;
  DeviceBytes pages;  // Each is KvPageBytes(shape) long.
};

// Consecutive rows of a batch that are consecutive positions of one sequence.
struct SequenceSpan {
  int32_t first_row;
  int32_t rows;
  int32_t first_position;
  int32_t first_page;  // Position p is in page pages[first_page + p / kPageTokens].
};

// Where a batch's rows lie in the cache. The spans cover the rows in order.
struct PagedBatch {
  DeviceSpan<const SequenceSpan> sequences;
  DeviceSpan<const int32_t> pages;
  int longest = 0;  // The most positions in any sequence, for sizing a launch.
};

struct ExpertBatch {
  FfnShape shape;
  // By expert: its slot, or null if another device holds it.
  DeviceSpan<const std::byte* const> slots;
  int rows = 0;
  int top_k = 0;
  DeviceSpan<const std::byte> input;  // [rows], in shape.input_format().
  DeviceSpan<const int32_t> routes;   // [rows][top_k]: an expert, or -1.
  // [rows][top_k][width] of bf16. Routes to -1 or to a null slot are left untouched.
  DeviceSpan<uint16_t> out;
};

}  // namespace shoal

#endif  // SHOAL_KERNELS_OPERANDS_H_
