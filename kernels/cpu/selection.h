#ifndef SHOAL_KERNELS_CPU_SELECTION_H_
#define SHOAL_KERNELS_CPU_SELECTION_H_

#include "kernels/api/operands.h"
#include "kernels/cpu/kernel_set.h"
#include "kernels/cpu/thread_pool.h"

namespace shoal::cpu {

// Device::SelectEntries, on a pool's threads.
void SelectEntries(const KernelSet& kernels, ThreadPool& pool, const IndexScan& scan,
                   const Selection& selection, DeviceBytes workspace);

}  // namespace shoal::cpu

#endif  // SHOAL_KERNELS_CPU_SELECTION_H_
