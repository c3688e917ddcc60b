#ifndef SHOAL_TESTS_KERNELS_MODELS_KERNELS_CPU_SIMD_VNNI_INSTRUCTIONS_H_
#define SHOAL_TESTS_KERNELS_MODELS_KERNELS_CPU_SIMD_VNNI_INSTRUCTIONS_H_

#include "kernels/cpu/simd/avx2_vectors.h"

// AVX-VNNI in plain C++, after Intel's manual.
namespace shoal::cpu::avxvnni {

[[gnu::noinline]] inline Words Vpdpbusd(Words sum, Words unsigned_bytes, Words signed_bytes) {
  for (int lane = 0; lane < kLanes; ++lane) {
    for (int shift = 0; shift < 32; shift += 8) {
      sum[lane] += static_cast<uint8_t>(unsigned_bytes[lane] >> shift) *
                   static_cast<int8_t>(signed_bytes[lane] >> shift);
    }
  }
  return sum;
}

[[gnu::noinline]] inline Words Vpdpwssd(Words sum, Words a, Words b) {
  for (int lane = 0; lane < kLanes; ++lane) {
    for (int shift = 0; shift < 32; shift += 16)
      sum[lane] += static_cast<int16_t>(a[lane] >> shift) * static_cast<int16_t>(b[lane] >> shift);
  }
  return sum;
}

}  // namespace shoal::cpu::avxvnni

#endif  // SHOAL_TESTS_KERNELS_MODELS_KERNELS_CPU_SIMD_VNNI_INSTRUCTIONS_H_
