#ifndef SHOAL_KERNELS_CPU_SIMD_AVX2_H_
#define SHOAL_KERNELS_CPU_SIMD_AVX2_H_

#include "kernels/cpu/simd/avx2_vectors.h"

// The vector layer for AVX2. vector.h says what a layer provides.
namespace shoal::cpu::avx2 {

inline constexpr bool kDotsAreSums = false;

inline constexpr const char* kName = "avx2";

// Keeps the compiler from regrouping a chain of additions, which would run it out of registers.
SHOAL_INLINE Words InOrder(Words x) {
  asm("" : "+x"(x));
  return x;
}

SHOAL_INLINE Words DotShorts(Words sum, Words a, Words b) {
  return InOrder(sum + WordsOf(_mm256_madd_epi16(Raw(a), Raw(b))));
}

inline constexpr int kWideOffset = 0;
SHOAL_INLINE Words WideCodes(Words signed_bytes) { return signed_bytes; }

// A dot is two int16 a lane, and each step adds two products to each.
constexpr int StepsPerDot(int largest_code) {
  int steps = 8;
  while (steps > 1 && steps * 2 * largest_code * 127 > INT16_MAX) steps /= 2;
  return steps;
}
template <bool kWide>
SHOAL_INLINE Words DotBytes(Words dot, Words codes, Words inputs) {
  if constexpr (kWide) {
    inputs = WordsOf(_mm256_sign_epi8(Raw(inputs), Raw(codes)));
    codes = WordsOf(_mm256_abs_epi8(Raw(codes)));
  }
  return InOrder(
      WordsOf(_mm256_add_epi16(Raw(dot), _mm256_maddubs_epi16(Raw(codes), Raw(inputs)))));
}
SHOAL_INLINE Words DotFactor(Words scale) { return (scale & 0xffff) | scale << 16; }
SHOAL_INLINE Words AddDot(Words sum, Words dot, Words factor) {
  return DotShorts(sum, dot, factor);
}

}  // namespace shoal::cpu::avx2

#endif  // SHOAL_KERNELS_CPU_SIMD_AVX2_H_
