#ifndef SHOAL_KERNELS_CUDA_ROW_OPS_H_
#define SHOAL_KERNELS_CUDA_ROW_OPS_H_

#include <cstdint>

#include "kernels/api/operands.h"
#include "kernels/cuda/small_op.h"

// kernels/api/device.h says what each of these does.
namespace shoal::cuda {

// A part of a row. A model's width is one part, so that one block can take it through a phase.
inline constexpr int kPartValues = 8192;

struct Pair {
  float first;
  float second;
};

// to = value(head, column), for each of the part's.
template <typename Value>
__device__ __forceinline__ void MapValues(const View& to, int row, int part, Value value) {
  Sweep<8, int>(
      part * kPartValues + threadIdx.x, Smaller(to.heads * to.cols, (part + 1) * kPartValues),
      blockDim.x, [&](int i) { return value(i / to.cols, i % to.cols); },
      [&](int i, float result) { to.at(row, i / to.cols)[i % to.cols] = result; });
}

struct FlagOp {
  static constexpr OpKind kKind = OpKind::kFlag;

  __device__ __forceinline__ void Run(int row, int /*part*/) const {
    uint32_t largest = 0;
    for (int head = 0; head < x.heads; ++head) {
      const float* values = x.at(row, head);
      Sweep<8, int>(
          threadIdx.x, x.cols, blockDim.x, [&](int i) { return values[i]; },
          [&](int, float value) { largest = Larger(largest, MagnitudeBits(value)); });
    }
    if (threadIdx.x == 0) flags[row] = 0;
    __syncthreads();
    if (largest >= kInfinityBits) atomicOr(&flags[row], 1);
  }

  View x;
  int32_t* flags;
};

struct CopyOp {
  static constexpr OpKind kKind = OpKind::kCopy;

  __device__ __forceinline__ void Run(int row, int part) const {
    const View shaped = {to.data, from.rows, from.heads, from.cols, to.row_stride, to.head_stride};
    MapValues(shaped, row, part, [&](int head, int i) { return from.at(row, head)[i]; });
  }

  View from;
  View to;
};

struct AddScaledOp {
  static constexpr OpKind kKind = OpKind::kAddScaled;

  __device__ __forceinline__ void Run(int row, int part) const {
    MapValues(sum, row, part, [&](int head, int i) {
      return Fma(scale, x.at(row, head)[i], sum.at(row, head)[i]);
    });
  }

  View x;
  float scale;
  View sum;
};

struct GateOp {
  static constexpr OpKind kKind = OpKind::kGate;

  __device__ __forceinline__ void Run(int row, int part) const {
    MapValues(x, row, part, [&](int head, int i) {
      return x.at(row, head)[i] * GateFactor(gates.at(row, head)[gates.cols == 1 ? 0 : i], silu);
    });
  }

  View gates;
  bool silu;
  View x;
};

struct CombineOp {
  static constexpr OpKind kKind = OpKind::kCombine;

  // A thread takes kEach neighbours in one load for each rank.
  template <int kEach>
  __device__ __forceinline__ void RunBy(int row, int part) const {
    struct alignas(2 * kEach) Neighbours {
      uint16_t values[kEach];
    };
    const int64_t first = int64_t{row} * top_k;
#pragma unroll 1
    for (int i = part * kPartValues + threadIdx.x * kEach;
         i < Smaller(sum.cols, (part + 1) * kPartValues); i += blockDim.x * kEach) {
      float before[kEach];
      float mixed[kEach] = {};
#pragma unroll
      for (int j = 0; j < kEach; ++j) before[j] = sum.at(row)[i + j];
      Sweep<4>(
          0, top_k, 1,
          [&](int rank) {
            return *reinterpret_cast<const Neighbours*>(outputs + (first + rank) * sum.cols + i);
          },
          [&](int rank, const Neighbours& own) {
#pragma unroll
            for (int j = 0; j < kEach; ++j)
              mixed[j] = Fma(weights[first + rank], Bf16ToFloat(own.values[j]), mixed[j]);
          });
#pragma unroll
      for (int j = 0; j < kEach; ++j) sum.at(row)[i + j] = Fma(scale, mixed[j], before[j]);
    }
  }

  __device__ __forceinline__ void Run(int row, int part) const {
    const bool aligned = sum.cols % 8 == 0 && reinterpret_cast<uintptr_t>(outputs) % 16 == 0;
    aligned ? RunBy<8>(row, part) : RunBy<1>(row, part);
  }

  const uint16_t* outputs;
  const float* weights;
  int top_k;
  float scale;
  View sum;
};

// Continues this lane's stripe of a sum of squares.
__device__ __forceinline__ float AddSquares(const float* values, int count, float stripe) {
  Sweep<8>(
      LaneIndex(), count, kStripes, [&](int i) { return values[i]; },
      [&](int, float value) { stripe = Fma(value, value, stripe); });
  return stripe;
}

// A part is a head. The order of the sum leaves it to one warp, so the whole block first brings the
// values within that warp's quick reach.
struct NormOp {
  static constexpr OpKind kKind = OpKind::kNorm;

  size_t shared_bytes() const { return (1 + Smaller(x.cols, int{kPartValues})) * sizeof(float); }

  __device__ __forceinline__ void Run(int row, int head) const {
    float* inverse = SharedMemory<float>();
    float* staged = inverse + 1;
    float* values = x.at(row, head);
    const float* added = addend.data != nullptr ? addend.at(row, head) : nullptr;
    float stripe = 0;
    for (int first = 0; first < x.cols; first += kPartValues) {
      const int end = Smaller(first + kPartValues, x.cols);
      Sweep<8, int>(
          first + threadIdx.x, end, blockDim.x,
          [&](int i) { return added ? Fma(scale, added[i], values[i]) : values[i]; },
          [&](int i, float value) {
            staged[i - first] = value;
            if (added) values[i] = value;
          });
      __syncthreads();
      if (threadIdx.x < kWarpLanes) {
        stripe = AddSquares(staged, end - first, stripe);
        const float squares = WarpSum(stripe);
        if (threadIdx.x == 0) *inverse = InverseRms(squares, x.cols, epsilon);
      }
      __syncthreads();
    }
    const float factor = *inverse;
    const float* own = WeightOfHead(weight, x.cols, head);
    Sweep<8, int>(
        threadIdx.x, x.cols, blockDim.x,
        [&](int i) { return values[i] * factor * (own ? own[i] : 1); },
        [&](int i, float value) { out.at(row, head)[i] = value; });
  }

  View addend;  // If it has data, `scale` times it is first added to `x`.
  float scale;
  View x;
  DeviceSpan<const float> weight;
  float epsilon;
  View out;
};

// By one warp.
__device__ __forceinline__ void NormAndRopeHead(const RotatedHeads& heads, int row, int head,
                                                float epsilon, const float* angles, bool adjacent) {
  if (!heads.weight.empty()) {
    float* values = heads.normed.at(row, head);
    const int cols = heads.normed.cols;
    const float inverse = InverseRms(WarpSum(AddSquares(values, cols, 0)), cols, epsilon);
    const float* weight = WeightOfHead(heads.weight, cols, head);
    Sweep<4>(
        LaneIndex(), cols, kWarpLanes, [&](int i) { return values[i] * inverse * weight[i]; },
        [&](int i, float value) { values[i] = value; });
    __syncwarp();
  }
  const int pairs = heads.rotated.cols / 2;
  float* firsts = heads.rotated.at(row, head);
  float* seconds = firsts + (adjacent ? 1 : pairs);
  const int stride = adjacent ? 2 : 1;
  angles += int64_t{row} * heads.rotated.cols;
  Sweep<2>(
      LaneIndex(), pairs, kWarpLanes,
      [&](int i) {
        const float a = firsts[i * stride];
        const float b = seconds[i * stride];
        const float* angle = angles + 2 * i;
        return Pair{a * angle[0] - b * angle[1], a * angle[1] + b * angle[0]};
      },
      [&](int i, Pair turned) {
        firsts[i * stride] = turned.first;
        seconds[i * stride] = turned.second;
      });
}

struct RopeOp {
  static constexpr OpKind kKind = OpKind::kRope;

  SHOAL_INLINE int heads() const { return queries.rotated.heads + keys.rotated.heads; }

  __device__ __forceinline__ void Run(int row, int part) const {
    ForEachHeadOf(part, heads(), [&](int head) {
      const int key_head = head - queries.rotated.heads;
      if (key_head < 0) {
        NormAndRopeHead(queries, row, head, epsilon, angles, adjacent);
      } else {
        NormAndRopeHead(keys, row, key_head, epsilon, angles, adjacent);
      }
    });
  }

  RotatedHeads queries;
  RotatedHeads keys;
  float epsilon;
  const float* angles;
  bool adjacent;
};

}  // namespace shoal::cuda

#endif  // SHOAL_KERNELS_CUDA_ROW_OPS_H_
