#ifndef SHOAL_KERNELS_CPU_SIMD_AVXVNNI_H_
#define SHOAL_KERNELS_CPU_SIMD_AVXVNNI_H_

#include "kernels/cpu/simd/vnni_instructions.h"

// The vector layer for AVX2 with AVX-VNNI. vector.h says what a layer provides.
namespace shoal::cpu::avxvnni {

SHOAL_INLINE Words DotShorts(Words sum, Words a, Words b) { return Vpdpwssd(sum, a, b); }

inline constexpr int kWideOffset = 128;
SHOAL_INLINE Words WideCodes(Words signed_bytes) { return signed_bytes ^ 0x80808080; }

inline constexpr bool kDotsAreSums = true;
constexpr int StepsPerDot(int /*largest_code*/) { return 8; }

template <bool kWide>
SHOAL_INLINE Words DotBytes(Words dot, Words codes, Words inputs) {
  return Vpdpbusd(dot, codes, inputs);
}

SHOAL_INLINE Words DotFactor(Words scale) { return scale; }
SHOAL_INLINE Words AddDot(Words sum, Words dot, Words factor) { return sum + dot * factor; }

}  // namespace shoal::cpu::avxvnni

#endif  // SHOAL_KERNELS_CPU_SIMD_AVXVNNI_H_
