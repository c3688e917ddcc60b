#ifndef SHOAL_KERNELS_REFERENCE_ATTENTION_H_
#define SHOAL_KERNELS_REFERENCE_ATTENTION_H_

#include "kernels/api/device.h"

// The operations of a Device on KV caches.
namespace shoal::reference {

void StoreKv(View keys, View values, const PagedBatch& batch, const KvCache& cache);
void PagedAttention(View queries, const PagedBatch& batch, const KvCache& cache,
                    const AttentionRule& rule, View out, DeviceBytes workspace);
void SelectEntries(const IndexScan& scan, const Selection& selection, DeviceBytes workspace);
void SparseAttention(View queries, const SparseKv& kv, const AttentionRule& rule, View out,
                     DeviceBytes workspace);

}  // namespace shoal::reference

#endif  // SHOAL_KERNELS_REFERENCE_ATTENTION_H_
