#include "kernels/cpu/simd/formats.h"
#include "kernels/cpu/simd/kernels.h"
#include "kernels/cpu/simd/quantized_panels.h"

namespace shoal::cpu::SHOAL_KERNEL_SET {

PanelKernel BlockPanel(DType type) {
  return KernelAmong<Q8_0, Q4_0, Q4_1, Q5_0, Q5_1, Iq4Nl, Mxfp4, Q2K, Q3K, Q4K, Q5K, Q6K, Iq4Xs,
                     Fp4K, Q2B>(type);
}

}  // namespace shoal::cpu::SHOAL_KERNEL_SET
