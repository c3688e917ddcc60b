#ifndef SHOAL_KERNELS_CPU_SIMD_VNNI_INSTRUCTIONS_H_
#define SHOAL_KERNELS_CPU_SIMD_VNNI_INSTRUCTIONS_H_

#include "kernels/cpu/simd/avx2_vectors.h"

// AVX-VNNI. The tests have a model of this file.
namespace shoal::cpu::avxvnni {

// GCC 12 copies the sum to a new register for each use of the intrinsics.
SHOAL_INLINE Words Vpdpbusd(Words sum, Words unsigned_bytes, Words signed_bytes) {
  asm("%{vex%} vpdpbusd %2, %1, %0" : "+x"(sum) : "x"(unsigned_bytes), "x"(signed_bytes));
  return sum;
}

SHOAL_INLINE Words Vpdpwssd(Words sum, Words a, Words b) {
  asm("%{vex%} vpdpwssd %2, %1, %0" : "+x"(sum) : "x"(a), "xm"(b));
  return sum;
}

}  // namespace shoal::cpu::avxvnni

#endif  // SHOAL_KERNELS_CPU_SIMD_VNNI_INSTRUCTIONS_H_
