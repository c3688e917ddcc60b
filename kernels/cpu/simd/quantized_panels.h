#ifndef SHOAL_KERNELS_CPU_SIMD_QUANTIZED_PANELS_H_
#define SHOAL_KERNELS_CPU_SIMD_QUANTIZED_PANELS_H_

#include "kernels/cpu/simd/streams.h"
#include "kernels/cpu/simd/strips.h"

// Products of any format of quantized weights.
namespace shoal::cpu::SHOAL_KERNEL_SET {

template <typename Format>
struct OnVectors {
  static void Multiply(const Panel& panel) {
    if (panel.tokens == 1) return MultiplyByStream<Format, 1>(panel);
    if constexpr (!Format::kCodes.from_grid) {
      if (panel.tokens <= kMostTokensOfStream<Format>) return StreamSeveral<Format>(panel);
    }
    using Strips = typename ForManyTokens<Format>::Type;
    MultiplyByStrips<kDotForm<Strips>, CodesOf<Strips>, Strips::kCodes.power_scales>(
        panel, UnpackStrip<Strips, CodesOf<Strips>>, kGroupBlockBytes<Format>);
  }
};

// Null if none of the formats is that type's.
template <template <typename> typename Way, typename... Formats>
PanelKernel KernelAmong(FormatList<Formats...> /*formats*/, DType type) {
  PanelKernel kernel = nullptr;
  ((kernel = type == Formats::kType ? Way<Formats>::Multiply : kernel), ...);
  return kernel;
}

}  // namespace shoal::cpu::SHOAL_KERNEL_SET

#endif  // SHOAL_KERNELS_CPU_SIMD_QUANTIZED_PANELS_H_
