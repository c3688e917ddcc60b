#include "kernels/cpu/simd/formats.h"
#include "kernels/cpu/simd/kernels.h"
#include "kernels/cpu/simd/quantized_panels.h"

namespace shoal::cpu::SHOAL_KERNEL_SET {

PanelKernel BlockPanel(DType type) { return KernelAmong<OnVectors>(BlockFormats(), type); }

}  // namespace shoal::cpu::SHOAL_KERNEL_SET
