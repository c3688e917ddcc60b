#ifndef SHOAL_KERNELS_CUDA_RUN_PROLOGUE_H_
#define SHOAL_KERNELS_CUDA_RUN_PROLOGUE_H_

#include "kernels/cuda/input_ops.h"
#include "kernels/cuda/kv_ops.h"
#include "kernels/cuda/mailbox_ops.h"
#include "kernels/cuda/portable_ops.h"
#include "kernels/cuda/prologue.h"
#include "kernels/cuda/routing_ops.h"
#include "kernels/cuda/row_ops.h"

namespace shoal::cuda {

template <typename... Ops>
__device__ __forceinline__ void RunOneOf(OpKind kind, const std::byte* data, int row, int part) {
  const auto run = [&](const auto* given) {
    const auto op = *given;
    op.Run(row, part);
  };
  ((kind == Ops::kKind ? run(reinterpret_cast<const Ops*>(data)) : void()), ...);
}

template <typename... Portable>
struct SmallOps {
  __device__ __forceinline__ static void Run(OpKind kind, const std::byte* data, int row,
                                             int part) {
    RunOneOf<FlagOp, CopyOp, AddScaledOp, GateOp, CombineOp, NormOp, RopeOp, StoreKvOp, MergeOp,
             RouteOp, CountOp, QuantizeOp, GroupOp, PostOp, SignalOp, AwaitOp, CollectOp,
             RowSpansOp, ByBlock<Portable>...>(kind, data, row, part);
  }
};

// By one thread. Returns once all that the item follows is done; past the last, once all are.
__device__ __forceinline__ int TakeItem(const Prologue& prologue) {
  const volatile int& done = prologue.counters->done;
  int item = prologue.items;
  if (done < prologue.items) {
    item = atomicAdd(&prologue.counters->taken, 1);
    int before = prologue.items;
    for (int i = prologue.ops - 1; i >= 0 && item < prologue.entries[i].end_item; --i) {
      before = prologue.entries[i].first_item;
    }
    while (done < before) Pause();
  }
  __threadfence();
  return item;
}

// Items are taken in order, so a block waits only for blocks that are already running. It is not
// inlined, so that each kernel's own registers are planned without it.
inline __device__ __attribute__((noinline)) void RunItems(const Prologue& prologue) {
  int* shared_item = SharedMemory<int>();
  while (true) {
    if (threadIdx.x == 0) *shared_item = TakeItem(prologue);
    __syncthreads();
    const int item = *shared_item;
    __syncthreads();
    if (item >= prologue.items) return;
#pragma unroll 1
    for (int i = 0; i < prologue.ops; ++i) {
      const Prologue::Entry entry = prologue.entries[i];
      if (item < entry.first_item || item >= entry.end_item) continue;
      const int index = item - entry.first_item;
      WithPortableOps<SmallOps>::Run(entry.kind, prologue.data + entry.offset, index / entry.parts,
                                     index % entry.parts);
      __syncthreads();
    }
    if (threadIdx.x != 0) continue;
    if (item == 0) *prologue.next_counters = {};
    __threadfence();
    atomicAdd(&prologue.counters->done, 1);
  }
}

// Every thread of every block calls it, before it reads anything that an operation may write.
__device__ __forceinline__ void RunPrologue(const Prologue& prologue) {
  if (prologue.ops > 0) RunItems(prologue);
}

}  // namespace shoal::cuda

#endif  // SHOAL_KERNELS_CUDA_RUN_PROLOGUE_H_
