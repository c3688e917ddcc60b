#ifndef SHOAL_KERNELS_CUDA_PRODUCT_WORK_H_
#define SHOAL_KERNELS_CUDA_PRODUCT_WORK_H_

#include <cstddef>
#include <cstdint>

#include "common/rounding.h"
#include "kernels/arithmetic.h"
#include "kernels/cuda/product_job.h"
#include "kernels/cuda/ptx.h"

namespace shoal::cuda {

__device__ __forceinline__ const std::byte* SlotOf(const Routing& routing, int route) {
  const int expert = routing.routes[route];
  return expert < 0 ? nullptr : routing.slots[expert];
}

// This block's share of a job. Tokens, rows and groups are counted from the block's first.
class Work {
 public:
  __device__ __forceinline__ explicit Work(const Job& job) : job_(job) {
    const int block = blockIdx.y;
#pragma unroll
    for (int i = 1; i < kMaxTargets; ++i) {
      if (i < job.target_count && block >= job.targets[i].first_block) target_ = i;
    }
    first_row_ = (block - target().first_block) * job.block_rows;
    const int index = blockIdx.x;
    ExpertRun run;
    if (job.routing.runs != nullptr) {
      run = job.routing.runs[index];
    } else if (job.routing.slots != nullptr) {
      const std::byte* slot = SlotOf(job.routing, index);
      run = {slot, index, slot != nullptr ? 1 : 0};
    } else {
      const int first = index * job.tiling.block_tokens;
      run = {target().weights, first, min(job.tiling.block_tokens, job.tokens - first)};
    }
    first_token_ = run.first;
    tokens_ = run.count;
    matrix_ = run.slot;
  }

  __device__ __forceinline__ const Target& target() const { return job_.targets[target_]; }
  __device__ __forceinline__ int tokens() const { return tokens_; }
  __device__ __forceinline__ int block_tokens() const { return job_.tiling.block_tokens; }
  // How many tokens from `first` on a team stages together.
  __device__ __forceinline__ int StagedFrom(int first) const {
    return min(job_.tiling.staged_tokens, tokens_ - first);
  }
  __device__ __forceinline__ int rows() const {
    return min(job_.block_rows, target().rows - first_row_);
  }
  __device__ __forceinline__ int groups() const { return CeilDiv(rows(), kRowGroup); }
  __device__ __forceinline__ int cols() const { return job_.cols; }
  __device__ __forceinline__ int spans() const { return CeilDiv(cols(), kSpanInputs); }
  __device__ __forceinline__ int ColsIn(int span) const {
    return min(kSpanInputs, cols() - span * kSpanInputs);
  }
  __device__ __forceinline__ bool has_float_inputs() const {
    return job_.inputs.format == ActivationFormat::kF32;
  }

  __device__ __forceinline__ const std::byte* Group(int index) const {
    return matrix_ + target().offset_in_slot + blockIdx.z * target().head_bytes +
           int64_t{first_row_ + index * kRowGroup} * target().row_bytes;
  }

  __device__ __forceinline__ int InputRow(int token) const {
    const int share = job_.inputs.tokens_per_row;
    return share == 1 ? IndexOf(token) : IndexOf(token) / share;
  }
  template <typename T>
  __device__ __forceinline__ const T* Input(int input_row) const {
    return reinterpret_cast<const T*>(job_.inputs.data + input_row * job_.inputs.row_bytes +
                                      blockIdx.z * job_.inputs.head_bytes);
  }

  __device__ __forceinline__ void Store(int token, int row, float value) const {
    const Target& to = target();
    row += first_row_;
    if (to.bias != nullptr) value += to.bias[blockIdx.z * to.rows + row];
    value = WithBias(value, to.bias_in_slot, row);
    const int64_t at = PlaceOf(token, row);
    if (job_.finish == Finish::kBf16) {
      static_cast<uint16_t*>(to.out)[at] = FloatToBf16(value);
      return;
    }
    float& out = static_cast<float*>(to.out)[at];
    out = job_.finish == Finish::kTimesGate ? Activate(out, value) : value;
  }

  // For a job with an up_offset.
  __device__ __forceinline__ void StoreActivation(int token, int row, float gate, float up) const {
    row += first_row_;
    static_cast<float*>(target().out)[PlaceOf(token, row)] = Activate(
        WithBias(gate, target().bias_in_slot, row), WithBias(up, job_.up_bias_in_slot, row));
  }

  // Stores results that the block has just put in shared memory as [token][stride].
  __device__ __forceinline__ void StoreTile(const float* tile, int stride) const {
    __syncthreads();
    for (int token = threadIdx.x / kWarpLanes; token < tokens_; token += blockDim.x / kWarpLanes) {
#pragma unroll 1
      for (int row = threadIdx.x % kWarpLanes; row < rows(); row += kWarpLanes) {
        Store(token, row, tile[token * stride + row]);
      }
    }
  }

 private:
  __device__ __forceinline__ float WithBias(float value, size_t bias_in_slot, int row) const {
    if (bias_in_slot == 0) return value;
    return value + reinterpret_cast<const float*>(matrix_ + bias_in_slot)[row];
  }
  __device__ __forceinline__ float Activate(float gate, float up) const {
    return ActivatedTimes(job_.activation, gate, up, job_.alpha, job_.limit);
  }
  __device__ __forceinline__ int64_t PlaceOf(int token, int row) const {
    return IndexOf(token) * target().out_row_stride + blockIdx.z * target().out_head_stride + row;
  }
  __device__ __forceinline__ int IndexOf(int token) const {
    const int index = first_token_ + token;
    return job_.routing.order != nullptr ? job_.routing.order[index] : index;
  }

  const Job& job_;
  const std::byte* matrix_;
  int target_ = 0;
  int first_row_;
  int first_token_;
  int tokens_;
};

}  // namespace shoal::cuda

#endif  // SHOAL_KERNELS_CUDA_PRODUCT_WORK_H_
