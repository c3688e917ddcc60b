#ifndef SHOAL_KERNELS_CPU_SIMD_KERNELS_H_
#define SHOAL_KERNELS_CPU_SIMD_KERNELS_H_

#include "kernels/cpu/kernel_set.h"

// The parts of one KernelSet.
namespace shoal::cpu::SHOAL_KERNEL_SET {

PanelKernel FloatPanel(DType type);
PanelKernel BlockPanel(DType type);
PanelKernel GridPanel(DType type);
PanelKernel TilePanel(DType type);
void RunPortable(size_t kind, const void* op, int row, int part);
extern const RowKernels kRowKernels;
extern const AttentionKernels kAttentionKernels;
extern const RecurrentKernels kRecurrentKernels;
extern const KernelSet kKernelSet;

}  // namespace shoal::cpu::SHOAL_KERNEL_SET

#endif  // SHOAL_KERNELS_CPU_SIMD_KERNELS_H_
