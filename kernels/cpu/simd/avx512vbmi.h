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

// A permute searches 128 entries, and leaves the indexes that are masked off for the next to find.
// Chains of four are then blended, since there are only seven mask registers.
template <int kEntries>
SHOAL_INLINE Words LookUpTable(const uint8_t* table, Words low, Words high) {
  if constexpr (kEntries > 512) {
    constexpr int kHalf = kEntries / 2;
    const __mmask64 upper = _mm512_test_epi8_mask(Raw(high), _mm512_set1_epi8(kHalf >> 8));
    return WordsOf(_mm512_mask_blend_epi8(upper, Raw(LookUpTable<kHalf>(table, low, high)),
                                          Raw(LookUpTable<kHalf>(table + kHalf, low, high))));
  } else {
    asm volatile("" : "+r"(table));  // Or the compiler loads the whole table first, and spills it.
    const Words slices = (low & 0x80808080) | (kEntries == 512 ? high & 0x01010101 : Words{});
    __m512i found = Raw(low);
#pragma GCC unroll 4
    for (int slice = 0; slice < kEntries / 128; ++slice) {
      const __m512i name = _mm512_set1_epi8(static_cast<char>(slice << 7 | slice >> 1));
      const __mmask64 own = kEntries == 128 ? ~0ULL : _mm512_cmpeq_epi8_mask(Raw(slices), name);
      found = _mm512_mask2_permutex2var_epi8(_mm512_load_si512(table + 128 * slice), found, own,
                                             _mm512_load_si512(table + 128 * slice + 64));
    }
    return WordsOf(found);
  }
}

}  // namespace shoal::cpu::avx512vbmi

#endif  // SHOAL_KERNELS_CPU_SIMD_AVX512VBMI_H_
