#ifndef SHOAL_KERNELS_CPU_SIMD_AVX512_H_
#define SHOAL_KERNELS_CPU_SIMD_AVX512_H_

// GCC 12 takes the intrinsics' deliberately undefined vectors for mistakes.
#pragma GCC diagnostic push
#pragma GCC diagnostic ignored "-Wuninitialized"
#include <immintrin.h>
#pragma GCC diagnostic pop

#include <cstdint>

#include "kernels/arithmetic.h"

// The vector layer for AVX-512 with VNNI. vector.h says what a layer provides.
namespace shoal::cpu::avx512 {

inline constexpr const char* kName = "avx512";
inline constexpr int kLanes = 16;
inline constexpr int kFloatTileTokens = 8;
inline constexpr int kByteTileTokens = 6;
inline constexpr int kMostStreamedTokens = 8;
// Memory is the limit here, and the hardware prefetches better for a short loop.
inline constexpr int kStreamedParts = 2;

using Floats = float __attribute__((vector_size(64)));
using Words = uint32_t __attribute__((vector_size(64)));

SHOAL_INLINE __m512i Raw(Words x) { return __builtin_bit_cast(__m512i, x); }
SHOAL_INLINE Words WordsOf(__m512i x) { return __builtin_bit_cast(Words, x); }
SHOAL_INLINE __m128i Load128(const void* at) {
  return _mm_loadu_si128(static_cast<const __m128i*>(at));
}
SHOAL_INLINE __m256i Load256(const void* at) {
  return _mm256_loadu_si256(static_cast<const __m256i*>(at));
}

SHOAL_INLINE void Pin(Words& x) { asm volatile("" : "+v"(x)); }
SHOAL_INLINE Floats Fma(Floats a, Floats b, Floats c) { return _mm512_fmadd_ps(a, b, c); }

SHOAL_INLINE Floats LoadFewer(const float* at, int count) {
  return _mm512_maskz_loadu_ps((1U << count) - 1, at);
}
SHOAL_INLINE void StoreFewer(Floats x, int count, float* at) {
  _mm512_mask_storeu_ps(at, (1U << count) - 1, x);
}
SHOAL_INLINE Words LoadBytes(const void* at) { return WordsOf(_mm512_cvtepu8_epi32(Load128(at))); }
SHOAL_INLINE Words LoadSignedBytes(const void* at) {
  return WordsOf(_mm512_cvtepi8_epi32(Load128(at)));
}
SHOAL_INLINE Words LoadShorts(const void* at) {
  return WordsOf(_mm512_cvtepu16_epi32(Load256(at)));
}
SHOAL_INLINE Floats LoadHalves(const void* at) { return _mm512_cvtph_ps(Load256(at)); }
SHOAL_INLINE Floats FromHalves(Words x) { return _mm512_cvtph_ps(_mm512_cvtepi32_epi16(Raw(x))); }
SHOAL_INLINE void StoreShorts(Words x, void* at) {
  _mm256_storeu_si256(static_cast<__m256i*>(at), _mm512_cvtepi32_epi16(Raw(x)));
}
SHOAL_INLINE void StoreHalves(Floats x, void* at) {
  _mm256_storeu_si256(static_cast<__m256i*>(at), _mm512_cvtps_ph(x, _MM_FROUND_TO_NEAREST_INT));
}

SHOAL_INLINE int StoreRun(const Words* codes, int8_t* at) {
  const __m128i bytes = _mm512_cvtepi32_epi8(Raw(codes[0]));
  _mm_storeu_si128(reinterpret_cast<__m128i*>(at), bytes);
  const __m128i sums = _mm_sad_epu8(bytes ^ _mm_set1_epi8(-128), _mm_setzero_si128());
  return static_cast<int>(sums[0] + sums[1]) - 16 * 128;
}

// Permutes 64 entries at a time and selects by the higher bits, which is no slower than a gather.
template <int kEntries>
SHOAL_INLINE void LookUpShorts(const uint16_t* table, Words (&indexes)[2]) {
  if constexpr (kEntries == 64) {
    asm volatile("" : "+r"(table));  // Or the compiler loads the whole table first, and spills it.
    const __m512i low = _mm512_load_si512(table);
    const __m512i high = _mm512_load_si512(table + 32);
    indexes[0] = WordsOf(_mm512_permutex2var_epi16(low, Raw(indexes[0]), high));
    indexes[1] = WordsOf(_mm512_permutex2var_epi16(low, Raw(indexes[1]), high));
  } else {
    constexpr int kHalf = kEntries / 2;
    Words low[2] = {indexes[0], indexes[1]};
    Words high[2] = {indexes[0], indexes[1]};
    LookUpShorts<kHalf>(table, low);
    LookUpShorts<kHalf>(table + kHalf, high);
#pragma GCC unroll 2
    for (int i = 0; i < 2; ++i) {
      const __mmask32 upper = _mm512_test_epi16_mask(Raw(indexes[i]), _mm512_set1_epi16(kHalf));
      indexes[i] = WordsOf(_mm512_mask_blend_epi16(upper, Raw(low[i]), Raw(high[i])));
      Pin(indexes[i]);
    }
  }
}
SHOAL_INLINE Words LoadTable(const int8_t* table) {
  return WordsOf(_mm512_broadcast_i32x4(Load128(table)));
}
SHOAL_INLINE Words LookUpBytes(Words table, Words indexes) {
  return WordsOf(_mm512_shuffle_epi8(Raw(table), Raw(indexes)));
}

SHOAL_INLINE Words NibbleToMask(Words x, int nibble) {
  const Words masks = {0x00000000, 0x000000ff, 0x0000ff00, 0x0000ffff, 0x00ff0000, 0x00ff00ff,
                       0x00ffff00, 0x00ffffff, 0xff000000, 0xff0000ff, 0xff00ff00, 0xff00ffff,
                       0xffff0000, 0xffff00ff, 0xffffff00, 0xffffffff};
  return WordsOf(_mm512_permutexvar_epi32(Raw(x >> 4 * nibble), Raw(masks)));
}

SHOAL_INLINE Words DotShorts(Words sum, Words a, Words b) {
  return WordsOf(_mm512_dpwssd_epi32(Raw(sum), Raw(a), Raw(b)));
}

inline constexpr int kWideOffset = 128;
SHOAL_INLINE Words WideCodes(Words signed_bytes) { return signed_bytes ^ 0x80808080; }

inline constexpr bool kDotsAreSums = true;
constexpr int StepsPerDot(int /*largest_code*/) { return 8; }
template <bool kWide>
SHOAL_INLINE Words DotBytes(Words dot, Words codes, Words inputs) {
  // GCC 12 copies the sum to a new register for each use of the intrinsic.
  asm("vpdpbusd %2, %1, %0" : "+v"(dot) : "v"(codes), "v"(inputs));
  return dot;
}
template <bool kWide>
SHOAL_INLINE Words DotBytesAt(Words dot, Words codes, const int8_t* inputs) {
  asm("vpdpbusd %2%{1to16%}, %1, %0"
      : "+v"(dot)
      : "v"(codes), "m"(*reinterpret_cast<const int8_t(*)[4]>(inputs)));
  return dot;
}
SHOAL_INLINE Words DotFactor(Words scale) { return scale; }
SHOAL_INLINE Words AddDot(Words sum, Words dot, Words factor) { return sum + dot * factor; }

}  // namespace shoal::cpu::avx512

#endif  // SHOAL_KERNELS_CPU_SIMD_AVX512_H_
