#ifndef SHOAL_KERNELS_CPU_SIMD_AVX2_VECTORS_H_
#define SHOAL_KERNELS_CPU_SIMD_AVX2_VECTORS_H_

#include <immintrin.h>

#include <cstdint>

#include "kernels/arithmetic.h"

// All of a vector layer for AVX2 with FMA and F16C, but for its integer products.
namespace shoal::cpu::SHOAL_KERNEL_SET {

inline constexpr int kLanes = 8;
inline constexpr int kFloatTileTokens = 6;
inline constexpr int kByteTileTokens = 4;
inline constexpr int kMostStreamedTokens = 4;
inline constexpr int kStreamedParts = 8;

using Floats = float __attribute__((vector_size(32)));
using Words = uint32_t __attribute__((vector_size(32)));

SHOAL_INLINE __m256i Raw(Words x) { return __builtin_bit_cast(__m256i, x); }
SHOAL_INLINE Words WordsOf(__m256i x) { return __builtin_bit_cast(Words, x); }
SHOAL_INLINE __m128i Load64(const void* at) {
  return _mm_loadl_epi64(static_cast<const __m128i*>(at));
}
SHOAL_INLINE __m128i Load128(const void* at) {
  return _mm_loadu_si128(static_cast<const __m128i*>(at));
}
SHOAL_INLINE __m128i Low(Words x) { return _mm256_castsi256_si128(Raw(x)); }
SHOAL_INLINE __m128i High(Words x) { return _mm256_extracti128_si256(Raw(x), 1); }
SHOAL_INLINE __m128i Shorts(Words x) { return _mm_packus_epi32(Low(x & 0xffff), High(x & 0xffff)); }

SHOAL_INLINE void Pin(Words& x) { asm volatile("" : "+x"(x)); }
SHOAL_INLINE Floats Fma(Floats a, Floats b, Floats c) { return _mm256_fmadd_ps(a, b, c); }

// Not vmaskmovps: under QEMU it faults on the lanes that are masked off.
SHOAL_INLINE Floats LoadFewer(const float* at, int count) {
  float padded[kLanes] = {};
  __builtin_memcpy(padded, at, count * sizeof(float));
  return _mm256_loadu_ps(padded);
}
SHOAL_INLINE void StoreFewer(Floats x, int count, float* at) {
  __builtin_memcpy(at, &x, count * sizeof(float));
}
SHOAL_INLINE Words LoadBytes(const void* at) { return WordsOf(_mm256_cvtepu8_epi32(Load64(at))); }
SHOAL_INLINE Words LoadSignedBytes(const void* at) {
  return WordsOf(_mm256_cvtepi8_epi32(Load64(at)));
}
SHOAL_INLINE Words LoadShorts(const void* at) {
  return WordsOf(_mm256_cvtepu16_epi32(Load128(at)));
}
SHOAL_INLINE Floats LoadHalves(const void* at) { return _mm256_cvtph_ps(Load128(at)); }
SHOAL_INLINE Floats FromHalves(Words x) { return _mm256_cvtph_ps(Shorts(x)); }
SHOAL_INLINE void StoreShorts(Words x, void* at) {
  _mm_storeu_si128(static_cast<__m128i*>(at), Shorts(x));
}
SHOAL_INLINE void StoreHalves(Floats x, void* at) {
  _mm_storeu_si128(static_cast<__m128i*>(at), _mm256_cvtps_ph(x, _MM_FROUND_TO_NEAREST_INT));
}

SHOAL_INLINE int StoreRun(const Words* codes, int8_t* at) {
  const __m128i bytes = _mm_packs_epi16(_mm_packs_epi32(Low(codes[0]), High(codes[0])),
                                        _mm_packs_epi32(Low(codes[1]), High(codes[1])));
  _mm_storeu_si128(reinterpret_cast<__m128i*>(at), bytes);
  const __m128i sums = _mm_sad_epu8(bytes ^ _mm_set1_epi8(-128), _mm_setzero_si128());
  return static_cast<int>(sums[0] + sums[1]) - 16 * 128;
}

// Plain loads: vpgatherdd is microcoded on AMD's CPUs, and on Intel's since the Downfall fix.
template <int kEntries>
SHOAL_INLINE void LookUpShorts(const uint16_t* table, Words (&indexes)[2]) {
  const auto eight = [table](__m128i at) __attribute__((always_inline)) {
    const auto entry = [&](int i) {
      return static_cast<int16_t>(table[static_cast<uint64_t>(at[i / 4]) >> i % 4 * 16 & 0xffff]);
    };
    return _mm_setr_epi16(entry(0), entry(1), entry(2), entry(3), entry(4), entry(5), entry(6),
                          entry(7));
  };
  for (Words& x : indexes) x = WordsOf(_mm256_setr_m128i(eight(Low(x)), eight(High(x))));
}
SHOAL_INLINE Words LoadTable(const int8_t* table) {
  return WordsOf(_mm256_broadcastsi128_si256(Load128(table)));
}
SHOAL_INLINE Words LookUpBytes(Words table, Words indexes) {
  return WordsOf(_mm256_shuffle_epi8(Raw(table), Raw(indexes)));
}

SHOAL_INLINE Words NibbleToMask(Words x, int nibble) {
  const Words own_byte = (Words{0, 4, 8, 12, 0, 4, 8, 12} + nibble / 2) * 0x01010101;
  const Words bits = Words{} + (0x08040201U << nibble % 2 * 4);
  return WordsOf(_mm256_cmpeq_epi8(Raw(LookUpBytes(x, own_byte) & bits), Raw(bits)));
}

}  // namespace shoal::cpu::SHOAL_KERNEL_SET

#endif  // SHOAL_KERNELS_CPU_SIMD_AVX2_VECTORS_H_
