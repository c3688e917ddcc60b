#include "kernels/cpu/simd/grid_formats.h"
#include "kernels/cpu/simd/kernels.h"
#include "kernels/cpu/simd/quantized_panels.h"

namespace shoal::cpu::SHOAL_KERNEL_SET {

PanelKernel GridPanel(DType type) { return KernelAmong<OnVectors>(GridFormats(), type); }

}  // namespace shoal::cpu::SHOAL_KERNEL_SET
