#ifndef SHOAL_KERNELS_CPU_SIMD_NEON_H_
#define SHOAL_KERNELS_CPU_SIMD_NEON_H_

#include <arm_neon.h>

#include <cstdint>

#include "kernels/arithmetic.h"

// The vector layer for AArch64 with the dot-product extension. vector.h says what a layer provides.
namespace shoal::cpu::neon {

inline constexpr const char* kName = "neon";
inline constexpr int kLanes = 4;
// These come from counting the 32 registers, and have not been timed.
inline constexpr int kFloatTileTokens = 8;
inline constexpr int kByteTileTokens = 6;
inline constexpr int kMostStreamedTokens = 4;
inline constexpr int kStreamedParts = 8;

using Floats = float __attribute__((vector_size(16)));
using Words = uint32_t __attribute__((vector_size(16)));

template <typename Vector>
SHOAL_INLINE Vector As(Words x) {
  return __builtin_bit_cast(Vector, x);
}
template <typename Vector>
SHOAL_INLINE Words WordsOf(Vector x) {
  return __builtin_bit_cast(Words, x);
}
SHOAL_INLINE uint8x8_t Load32(const void* at) {
  uint32_t word;
  __builtin_memcpy(&word, at, sizeof(word));
  return vreinterpret_u8_u32(vdup_n_u32(word));
}
SHOAL_INLINE uint16x4_t Load64(const void* at) {
  return vreinterpret_u16_u8(vld1_u8(static_cast<const uint8_t*>(at)));
}
SHOAL_INLINE void Store64(uint16x4_t x, void* at) {
  vst1_u8(static_cast<uint8_t*>(at), vreinterpret_u8_u16(x));
}

#if defined(__aarch64__)
SHOAL_INLINE void Pin(Words& x) { asm volatile("" : "+w"(x)); }
// With the intrinsic, GCC 12 first copies the word to every lane.
SHOAL_INLINE Words DotWithWord(Words dot, Words bytes, uint32_t word) {
  asm("sdot %0.4s, %1.16b, %2.4b[0]" : "+w"(dot) : "w"(bytes), "w"(word));
  return dot;
}
#else  // The tests also build this layer through SIMDe.
SHOAL_INLINE void Pin(Words& /*x*/) {}
SHOAL_INLINE Words DotWithWord(Words dot, Words bytes, uint32_t word) {
  return WordsOf(
      vdotq_s32(As<int32x4_t>(dot), As<int8x16_t>(bytes), As<int8x16_t>(Words{} + word)));
}
#endif

SHOAL_INLINE Floats Fma(Floats a, Floats b, Floats c) { return vfmaq_f32(c, a, b); }

SHOAL_INLINE Floats LoadFewer(const float* at, int count) {
  return Floats{count > 0 ? at[0] : 0, count > 1 ? at[1] : 0, count > 2 ? at[2] : 0, 0};
}
SHOAL_INLINE void StoreFewer(Floats x, int count, float* at) {
  if (count > 0) at[0] = x[0];
  if (count > 1) at[1] = x[1];
  if (count > 2) at[2] = x[2];
}
SHOAL_INLINE Words LoadBytes(const void* at) {
  return vmovl_u16(vget_low_u16(vmovl_u8(Load32(at))));
}
SHOAL_INLINE Words LoadSignedBytes(const void* at) {
  return WordsOf(vmovl_s16(vget_low_s16(vmovl_s8(vreinterpret_s8_u8(Load32(at))))));
}
SHOAL_INLINE Words LoadShorts(const void* at) { return vmovl_u16(Load64(at)); }
SHOAL_INLINE Floats LoadHalves(const void* at) {
  return vcvt_f32_f16(vreinterpret_f16_u16(Load64(at)));
}
SHOAL_INLINE Floats FromHalves(Words x) { return vcvt_f32_f16(vreinterpret_f16_u16(vmovn_u32(x))); }
SHOAL_INLINE void StoreShorts(Words x, void* at) { Store64(vmovn_u32(x), at); }
SHOAL_INLINE void StoreHalves(Floats x, void* at) {
  Store64(vreinterpret_u16_f16(vcvt_f16_f32(x)), at);
}

SHOAL_INLINE int StoreRun(const Words* codes, int8_t* at) {
  const int16x8_t low = vuzp1q_s16(As<int16x8_t>(codes[0]), As<int16x8_t>(codes[1]));
  const int16x8_t high = vuzp1q_s16(As<int16x8_t>(codes[2]), As<int16x8_t>(codes[3]));
  const int8x16_t bytes = vuzp1q_s8(vreinterpretq_s8_s16(low), vreinterpretq_s8_s16(high));
  vst1q_s8(at, bytes);
  return vaddlvq_s8(bytes);
}

// Plain loads: there is no gather, and tbl reaches only 64 bytes.
template <int kEntries>
SHOAL_INLINE void LookUpShorts(const uint16_t* table, Words (&indexes)[2]) {
  const auto four = [table](uint64_t at) __attribute__((always_inline)) {
    return table[at & 0xffff] | uint64_t{table[at >> 16 & 0xffff]} << 16 |
           uint64_t{table[at >> 32 & 0xffff]} << 32 | uint64_t{table[at >> 48]} << 48;
  };
#pragma GCC unroll 2
  for (Words& x : indexes)
    x = WordsOf(uint64x2_t{four(As<uint64x2_t>(x)[0]), four(As<uint64x2_t>(x)[1])});
}
SHOAL_INLINE Words LoadTable(const int8_t* table) { return WordsOf(vld1q_s8(table)); }
// Unlike pshufb, this gives zero for any index past 15.
SHOAL_INLINE Words LookUpBytes(Words table, Words indexes) {
  return WordsOf(vqtbl1q_u8(As<uint8x16_t>(table), As<uint8x16_t>(indexes)));
}

SHOAL_INLINE Words NibbleToMask(Words x, int nibble) {
  const Words own_byte = (Words{0, 4, 8, 12} + nibble / 2) * 0x01010101;
  const Words bits = Words{} + (0x08040201U << nibble % 2 * 4);
  return WordsOf(vtstq_u8(As<uint8x16_t>(LookUpBytes(x, own_byte)), As<uint8x16_t>(bits)));
}

SHOAL_INLINE Words DotShorts(Words sum, Words a, Words b) {
  const auto x = As<int16x8_t>(a);
  const auto y = As<int16x8_t>(b);
  return sum +
         WordsOf(vpaddq_s32(vmull_s16(vget_low_s16(x), vget_low_s16(y)), vmull_high_s16(x, y)));
}

// sdot takes both sides as signed, which suits wide codes as they are, and the others too.
inline constexpr int kWideOffset = 0;
SHOAL_INLINE Words WideCodes(Words signed_bytes) { return signed_bytes; }

inline constexpr bool kDotsAreSums = true;
constexpr int StepsPerDot(int /*largest_code*/) { return 8; }
template <bool kWide>
SHOAL_INLINE Words DotBytes(Words dot, Words codes, Words inputs) {
  return DotWithWord(dot, codes, inputs[0]);  // A lane is a row, so all have the same inputs.
}
SHOAL_INLINE Words DotFactor(Words scale) { return scale; }
SHOAL_INLINE Words AddDot(Words sum, Words dot, Words factor) { return sum + dot * factor; }

}  // namespace shoal::cpu::neon

#endif  // SHOAL_KERNELS_CPU_SIMD_NEON_H_
