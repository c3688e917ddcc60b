#ifndef SHOAL_KERNELS_CPU_SIMD_AVX512VBMI_H_
#define SHOAL_KERNELS_CPU_SIMD_AVX512VBMI_H_

#include <cstdint>

#include "kernels/cpu/simd/avx512.h"

// The AVX-512 layer, and what grid_by_bytes.h needs.
namespace shoal::cpu::avx512vbmi {

using namespace avx512;  // NOLINT(google-build-using-namespace): this layer extends that one.
using avx512::Pin;

SHOAL_INLINE Words SpreadBits(Words x, int first, int step) {
  uint64_t offsets = 0;
#pragma GCC unroll 8
  for (int i = 0; i < 8; ++i)
    offsets |= static_cast<uint64_t>((i / 4 * 32 + first + i % 4 * step) & 63) << 8 * i;
  return WordsOf(_mm512_multishift_epi64_epi8(_mm512_set1_epi64(offsets), Raw(x)));
}

SHOAL_INLINE Words AtLeast(Words a, Words b, Words yes, Words no) {
  return WordsOf(_mm512_mask_blend_epi8(_mm512_cmpge_epu8_mask(Raw(a), Raw(b)), Raw(no), Raw(yes)));
}

// A permute searches 128 entries, and the higher bits choose among the results. Masked permutes
// would need no blends, but each would wait for the last.
template <int kEntries>
SHOAL_INLINE __m512i Search(const uint8_t* table, __m512i low, __m512i high) {
  if constexpr (kEntries > 128) {
    constexpr int kHalf = kEntries / 2;
    const __mmask64 upper = kHalf == 128
                                ? _mm512_movepi8_mask(low)
                                : _mm512_test_epi8_mask(high, _mm512_set1_epi8(kHalf >> 8));
    return _mm512_mask_blend_epi8(upper, Search<kHalf>(table, low, high),
                                  Search<kHalf>(table + kHalf, low, high));
  } else {
    return _mm512_permutex2var_epi8(_mm512_load_si512(table), low, _mm512_load_si512(table + 64));
  }
}

template <int kEntries>
SHOAL_INLINE Words LookUpTable(const uint8_t* table, Words low, Words high) {
  asm volatile("" : "+r"(table));  // Or the compiler loads the whole table first, and spills it.
  return WordsOf(Search<kEntries>(table, Raw(low), Raw(high)));
}

}  // namespace shoal::cpu::avx512vbmi

#endif  // SHOAL_KERNELS_CPU_SIMD_AVX512VBMI_H_
