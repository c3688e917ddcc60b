#ifndef SHOAL_KERNELS_ARITHMETIC_H_
#define SHOAL_KERNELS_ARITHMETIC_H_

#include <cstdint>

#include "common/inline.h"
#include "kernels/api/shapes.h"

// The scalar functions and constants that define every device's bits. They use only correctly
// rounded IEEE operations, and no library.

namespace shoal {

// A product adds up this many inputs, then adds those partial sums in order.
inline constexpr int kSpanInputs = 256;
// Attention takes a softmax over this many positions, then merges those tiles in order.
inline constexpr int kTilePositions = 256;
// A sum along a row sends value i to stripe i % kStripes, then folds the stripes in halves.
inline constexpr int kStripes = 32;

inline constexpr uint32_t kInfinityBits = 0x7f800000;
inline constexpr uint32_t kMagnitudeMask = 0x7fffffff;
inline constexpr float kInfinity = __builtin_inff();
inline constexpr float kNan = __builtin_nanf("");

SHOAL_INLINE uint32_t BitsOf(float x) { return __builtin_bit_cast(uint32_t, x); }
SHOAL_INLINE float FloatOf(uint32_t bits) { return __builtin_bit_cast(float, bits); }
SHOAL_INLINE float Fma(float a, float b, float c) { return __builtin_fmaf(a, b, c); }

SHOAL_INLINE float Bf16ToFloat(uint16_t bits) { return FloatOf(uint32_t{bits} << 16); }

SHOAL_INLINE uint16_t FloatToBf16(float x) {
  const uint32_t bits = BitsOf(x);
  if ((bits & kMagnitudeMask) > kInfinityBits) return 0x7fc0;
  return (bits + 0x7fff + (bits >> 16 & 1)) >> 16;
}

SHOAL_INLINE float HalfToFloat(uint16_t bits) {
  const uint32_t sign = (bits & 0x8000U) << 16;
  const uint32_t magnitude = bits & 0x7fffU;
  if (magnitude >= 0x7c00) return FloatOf(sign | kInfinityBits | magnitude << 13);
  if (magnitude < 0x400) return FloatOf(sign | BitsOf(static_cast<float>(magnitude) * 0x1p-24F));
  return FloatOf(sign | ((magnitude << 13) + (112U << 23)));
}

SHOAL_INLINE uint16_t FloatToHalf(float x) {
  const uint32_t sign = BitsOf(x) >> 16 & 0x8000;
  const uint32_t magnitude = BitsOf(x) & kMagnitudeMask;
  if (magnitude > kInfinityBits) return sign | 0x7e00;
  if (magnitude >= BitsOf(kHalfOverflow)) return sign | 0x7c00;
  // Floats near 0.5 are spaced as subnormal halves are, so the addition does the rounding.
  if (magnitude < BitsOf(0x1p-14F)) return sign | (BitsOf(FloatOf(magnitude) + 0.5F) & 0x7ff);
  return sign | (magnitude - (112U << 23) + 0xfff + (magnitude >> 13 & 1)) >> 13;
}

// Adding this rounds a small float to the nearest integer, which lands in the sum's low bits.
inline constexpr float kRounder = 0x1.8p23F;

inline constexpr float kExpLowest = -87;
inline constexpr float kExpHighest = 88;
inline constexpr float kLog2E = 0x1.715476p0F;
inline constexpr float kLn2High = 0x1.62e4p-1F;
inline constexpr float kLn2Low = 0x1.7f7d1cp-20F;
inline constexpr float kExpSeries[] = {1.0F / 5040, 1.0F / 720, 1.0F / 120, 1.0F / 24,
                                       1.0F / 6,    0.5F,       1,          1};

// Unrolled, because a GPU cannot index the host's table.
template <int kLast>
SHOAL_INLINE float ExpSeries(float x) {
  constexpr float kTerm = kExpSeries[kLast];
  if constexpr (kLast > 0) return Fma(ExpSeries<kLast - 1>(x), x, kTerm);
  return kTerm;
}

// Within two units in the last place; zero below kExpLowest and infinite above kExpHighest.
SHOAL_INLINE float Exp(float x) {
  if (x < kExpLowest) return 0;
  if (x > kExpHighest) return kInfinity;
  const float rounded = Fma(x, kLog2E, kRounder);
  const float twos = rounded - kRounder;
  const float rest = Fma(twos, -kLn2Low, Fma(twos, -kLn2High, x));
  return ExpSeries<7>(rest) * FloatOf((BitsOf(rounded) + 127) << 23);
}

SHOAL_INLINE float Sigmoid(float x) { return 1 / (1 + Exp(-x)); }
SHOAL_INLINE float SiluTimes(float gate, float up) { return gate / (1 + Exp(-gate)) * up; }

// For what would otherwise turn an infinity into an ordinary number, and so hide a fault.
SHOAL_INLINE float NanUnlessFinite(float x) {
  return (BitsOf(x) & kMagnitudeMask) < kInfinityBits ? x : kNan;
}

SHOAL_INLINE float ClampedSiluTimes(float gate, float up, float alpha, float limit, float offset) {
  gate = NanUnlessFinite(gate);
  gate = gate > limit ? limit : gate;
  up = NanUnlessFinite(up);
  up = up > limit ? limit : up < -limit ? -limit : up;
  return gate / (1 + Exp(-alpha * gate)) * (up + offset);
}

// GELU's tanh formula is x * sigmoid(x * (kGeluLinear + kGeluCubic * x * x)).
inline constexpr float kGeluLinear = 1.5957691216F;
inline constexpr float kGeluCubic = 0.044715F * kGeluLinear;

SHOAL_INLINE float Gelu(float x) { return x / (1 + Exp(-x * Fma(x * x, kGeluCubic, kGeluLinear))); }

// GELU itself, with the error function of Abramowitz and Stegun's 7.1.26, which is within 1.5e-7.
SHOAL_INLINE float ExactGelu(float x) {
  const float t = 1 / Fma(x < 0 ? -x : x, 0.2316419F, 1);
  const float series =
      Fma(Fma(Fma(Fma(0.5307027F, t, -0.7265760F), t, 0.7107069F), t, -0.1422484F), t, 0.1274148F);
  const float tail = series * t * Exp(-0.5F * x * x);
  return x * (x < 0 ? tail : 1 - tail);
}

SHOAL_INLINE float ActivatedTimes(FfnActivation activation, float gate, float up, float alpha,
                                  float limit) {
  if (activation == FfnActivation::kSilu) return SiluTimes(gate, up);
  if (activation == FfnActivation::kGelu) return Gelu(gate) * up;
  return ClampedSiluTimes(gate, up, alpha, limit,
                          activation == FfnActivation::kClampedSilu ? 1 : 0);
}

// sigmoid(gate), or silu(gate).
SHOAL_INLINE float GateFactor(float gate, bool silu) {
  gate = NanUnlessFinite(gate);
  return (silu ? gate : 1) / (1 + Exp(-gate));
}

// log(1 + x) for x from 0 to 1, as the series of 2 atanh(x / (2 + x)).
SHOAL_INLINE float Log1p(float x) {
  const float ratio = 2 * x / (2 + x);
  const float square = ratio * ratio / 4;
  float sum = 1.0F / 15;
  for (int odd = 13; odd > 0; odd -= 2) sum = Fma(sum, square, 1 / static_cast<float>(odd));
  return ratio * sum;
}

// log(1 + exp(x)), within four units in the last place; zero below kExpLowest.
SHOAL_INLINE float Softplus(float x) { return x > 0 ? x + Log1p(Exp(-x)) : Log1p(Exp(x)); }

// An expert's score, by any rule but softmax.
SHOAL_INLINE float ScoreOf(float logit, RoutingRule::Score score) {
  return score == RoutingRule::Score::kSigmoid ? Sigmoid(logit) : __builtin_sqrtf(Softplus(logit));
}

// Ordered as the floats are, with both zeros alike.
SHOAL_INLINE uint32_t OrderedBits(float x) {
  const uint32_t bits = BitsOf(x + 0.0F);
  return bits ^ (bits >> 31 ? ~0U : ~kMagnitudeMask);
}

SHOAL_INLINE float InverseRms(float sum_of_squares, int count, float epsilon) {
  return 1 / __builtin_sqrtf(sum_of_squares / static_cast<float>(count) + epsilon);
}

}  // namespace shoal

#endif  // SHOAL_KERNELS_ARITHMETIC_H_
