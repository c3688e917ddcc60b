#ifndef SHOAL_KERNELS_CPU_ATTENTION_H_
#define SHOAL_KERNELS_CPU_ATTENTION_H_

#include "kernels/api/device.h"
#include "kernels/cpu/kernel_set.h"
#include "kernels/cpu/thread_pool.h"

// Device::StoreKv, PagedAttention and SparseAttention, on a pool's threads.
namespace shoal::cpu {

void StoreKv(const KernelSet& kernels, ThreadPool& pool, View keys, View values,
             const PagedBatch& batch, const KvCache& cache);
void PagedAttention(const KernelSet& kernels, ThreadPool& pool, View queries,
                    const PagedBatch& batch, const KvCache& cache, const AttentionRule& rule,
                    View out, DeviceBytes workspace);
void SparseAttention(const KernelSet& kernels, ThreadPool& pool, View queries, const SparseKv& kv,
                     const AttentionRule& rule, View out, DeviceBytes workspace);

}  // namespace shoal::cpu

#endif  // SHOAL_KERNELS_CPU_ATTENTION_H_
