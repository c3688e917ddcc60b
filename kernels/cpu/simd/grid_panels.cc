#include "kernels/cpu/simd/grid_formats.h"
#include "kernels/cpu/simd/kernels.h"
#include "kernels/cpu/simd/quantized_panels.h"

namespace shoal::cpu::SHOAL_KERNEL_SET {

PanelKernel GridPanel(DType type) {
  return KernelAmong<Iq1S, Iq1M, Iq2Xxs, Iq2Xs, Iq2S, Iq3Xxs, Iq3S>(type);
}

}  // namespace shoal::cpu::SHOAL_KERNEL_SET
