#ifndef SHOAL_KERNELS_CUDA_PORTABLE_OPS_H_
#define SHOAL_KERNELS_CUDA_PORTABLE_OPS_H_

#include <type_traits>

#include "kernels/api/portable_ops.h"
#include "kernels/cuda/small_op.h"

namespace shoal::cuda {

struct BlockTeam {
  template <typename Function>
  __device__ __forceinline__ void ForEach(int count, Function function) const {
#pragma unroll 1
    for (int i = threadIdx.x; i < count; i += blockDim.x) function(i);
  }

  // Each warp has the whole sum to do, and so waits for no other.
  template <typename Function>
  __device__ __forceinline__ float Dot(int count, Function function) const {
    float stripe = 0;
    Sweep<8>(LaneIndex(), count, kStripes, function,
             [&](int, Factors factors) { stripe = Fma(factors.a, factors.b, stripe); });
    return WarpSum(stripe);
  }

  __device__ __forceinline__ void Sync() const { __syncthreads(); }
};

template <typename... Ops>
struct PortableKinds {
  template <typename Op>
  static constexpr OpKind Of() {
    int kind = static_cast<int>(OpKind::kFirstPortable);
    (void)(... && (!std::is_same_v<Op, Ops> && ++kind > 0));
    return static_cast<OpKind>(kind);
  }
};

// A portable operation as a small one.
template <typename Op>
struct ByBlock {
  static constexpr OpKind kKind = WithPortableOps<PortableKinds>::Of<Op>();

  __device__ __forceinline__ void Run(int row, int part) const { op.Run(BlockTeam(), row, part); }

  Op op;
};

}  // namespace shoal::cuda

#endif  // SHOAL_KERNELS_CUDA_PORTABLE_OPS_H_
