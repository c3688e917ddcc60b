#ifndef SHOAL_KERNELS_CUDA_ATTENTION_H_
#define SHOAL_KERNELS_CUDA_ATTENTION_H_

#include <cstddef>
#include <cstdint>

#include "kernels/api/operands.h"
#include "kernels/cuda/queue.h"

// kernels/api/device.h says what each of these does.
namespace shoal::cuda {

void StoreKv(Queue& queue, View keys, View values, const PagedBatch& batch, const KvCache& cache);
void PagedAttention(Queue& queue, View queries, const PagedBatch& batch, const KvCache& cache,
                    const AttentionRule& rule, View out, DeviceBytes workspace);
void SelectEntries(Queue& queue, const IndexScan& scan, const Selection& selection,
                   DeviceBytes workspace);
void SparseAttention(Queue& queue, View queries, const SparseKv& kv, const AttentionRule& rule,
                     View out, DeviceBytes workspace);

}  // namespace shoal::cuda

#endif  // SHOAL_KERNELS_CUDA_ATTENTION_H_
