#ifndef SHOAL_KERNELS_CPU_SIMD_VECTOR_H_
#define SHOAL_KERNELS_CPU_SIMD_VECTOR_H_

#include <cstddef>
#include <cstdint>
#include <utility>

#include "kernels/arithmetic.h"

// This folder is compiled once for each kernel set, with that set's instructions and namespace. It
// must call no inline function from outside, unless SHOAL_INLINE: the linker keeps one copy of
// each, and might give this one to a CPU that cannot run it. A test checks the objects for that.
//
// A set's layer defines Floats and Words: kLanes lanes, with the compiler's operators. And:
//   kFloatTileTokens, kByteTileTokens   how many tokens by two vectors of sums fit the registers
//   kMostStreamedTokens                 beyond this, strips pay, whatever they must unpack
//   kStreamedParts                      how far to unroll a block for one token
//   Load*, Store*, FromHalves, Fma      a lane for each byte, short or half
//   LoadFewer, StoreFewer               fewer than kLanes floats
//   Pin(words)                          as for a pointer, below
//   StoreRun(codes, at)                 stores 16 lanes as int8, and returns their sum
//   LookUpShorts<size>(table, indexes)  replaces each short of two vectors with table[short]
//   LookUpBytes(LoadTable(t), indexes)  t[index] for each byte, from a table of 16; 0 for 0x80
//   NibbleToMask(x, n)                  byte i of a lane is 0xff if bit 4n + i of the lane is set
//   DotShorts(sum, a, b)                adds the two int16 products in each lane
//   DotBytes(dot, codes, inputs)        adds the four byte products in each lane to `dot`, whose
//                                       form is the layer's own: it starts at zero and holds
//                                       StepsPerDot(). With kDotsAreSums it is any int32
//   AddDot(sum, dot, DotFactor(scale))  sum + dot * scale
// Codes are unsigned and under 128, or else WideCodes(int8), which adds kWideOffset to them.
// Where that is not zero, a code may be any unsigned byte.
#include SHOAL_VECTOR_LAYER

#define SHOAL_UNROLL _Pragma("GCC unroll 16")
#define SHOAL_INLINE_LAMBDA __attribute__((always_inline))

namespace shoal::cpu::SHOAL_KERNEL_SET {

using Ints = int32_t __attribute__((vector_size(sizeof(Words))));

inline constexpr int kCacheLine = 64;
inline constexpr int kStripeVectors = kStripes / kLanes;

SHOAL_INLINE int Min(int a, int b) { return a < b ? a : b; }

template <typename T>
SHOAL_INLINE T Load(const void* at) {
  T value;
  __builtin_memcpy(&value, at, sizeof(value));
  return value;
}

template <typename T>
SHOAL_INLINE void Store(T value, void* at) {
  __builtin_memcpy(at, &value, sizeof(value));
}

SHOAL_INLINE Floats Splat(float x) { return x - Floats{}; }  // Unlike adding zero, this keeps -0.
SHOAL_INLINE Words SplatWord(const void* at) { return Words{} + Load<uint32_t>(at); }
// For inputs that are used once. A layer overloads it if its dots can broadcast from memory.
template <bool kWide, typename Byte>
SHOAL_INLINE Words DotBytesAt(Words dot, Words codes, const Byte* inputs) {
  return DotBytes<kWide>(dot, codes, SplatWord(inputs));
}
SHOAL_INLINE Words BitsOf(Floats x) { return __builtin_bit_cast(Words, x); }
SHOAL_INLINE Floats FloatsOf(Words bits) { return __builtin_bit_cast(Floats, bits); }
SHOAL_INLINE Ints Signed(Words x) { return __builtin_bit_cast(Ints, x); }
SHOAL_INLINE Floats ToFloats(Words signed_values) {
  return __builtin_convertvector(Signed(signed_values), Floats);
}
SHOAL_INLINE Floats LoadBf16(const void* at) { return FloatsOf(LoadShorts(at) << 16); }

template <typename Vector>
SHOAL_INLINE Vector Larger(Vector a, Vector b) {
  return a > b ? a : b;
}

// Makes the compiler finish a value here, and not begin what depends on it earlier.
template <typename T>
SHOAL_INLINE void Pin(T*& pointer) {
  asm volatile("" : "+r"(pointer));
}

// The address need not be valid.
template <bool kTemporal = true>
SHOAL_INLINE void Prefetch(const void* base, ptrdiff_t offset) {
  // NOLINTNEXTLINE(performance-no-int-to-ptr): pointer arithmetic may not leave an array.
  const auto* at = reinterpret_cast<const void*>(reinterpret_cast<uintptr_t>(base) + offset);
  __builtin_prefetch(at, /*for writing*/ 0, kTemporal ? 3 : 0);
}

// Calls function(first, lanes) over `count` values. Only the last call can be short of kLanes.
template <typename Function>
SHOAL_INLINE void ForEachVector(int count, Function function) {
  int first = 0;
  for (; first + kLanes <= count; first += kLanes) function(first, kLanes);
  if (first < count) function(first, count - first);
}

SHOAL_INLINE Ints LaneNumbers() {
  return []<int... kLane>(std::integer_sequence<int, kLane...>) { return Ints{kLane...}; }
  (std::make_integer_sequence<int, kLanes>());
}

// These touch only the first `count` lanes' memory. The other lanes load as zero.
SHOAL_INLINE Floats LoadFirst(const float* at, int count) {
  return count == kLanes ? Load<Floats>(at) : LoadFewer(at, count);
}

SHOAL_INLINE void StoreFirst(Floats x, int count, float* at) {
  count == kLanes ? Store(x, at) : StoreFewer(x, count, at);
}

template <Floats kLoad(const void*)>
SHOAL_INLINE Floats LoadFirstShorts(const void* at, int count) {
  if (count == kLanes) return kLoad(at);
  uint16_t padded[kLanes] = {};
  __builtin_memcpy(padded, at, count * sizeof(uint16_t));
  return kLoad(padded);
}

// Lane i of the result is lane kSource(i) of a and b side by side.
template <auto kSource, typename Vector>
SHOAL_INLINE Vector Shuffle(Vector a, Vector b) {
  return [&]<int... kLane>(std::integer_sequence<int, kLane...>) SHOAL_INLINE_LAMBDA {
    return __builtin_shufflevector(a, b, kSource(kLane)...);
  }
  (std::make_integer_sequence<int, kLanes>());
}

template <int kFirst>
constexpr int StepOfTwo(int lane) {
  return kFirst + 2 * lane;
}
template <int kFirst>
constexpr int Alternating(int lane) {
  return kFirst + lane / 2 + lane % 2 * kLanes;
}
template <int kFirst>
constexpr int StepOfOne(int lane) {
  return kFirst + lane;
}

SHOAL_INLINE Floats Evens(Floats a, Floats b) { return Shuffle<StepOfTwo<0>>(a, b); }
SHOAL_INLINE Floats Odds(Floats a, Floats b) { return Shuffle<StepOfTwo<1>>(a, b); }
SHOAL_INLINE Floats ZipLow(Floats a, Floats b) { return Shuffle<Alternating<0>>(a, b); }
SHOAL_INLINE Floats ZipHigh(Floats a, Floats b) { return Shuffle<Alternating<kLanes / 2>>(a, b); }

// Combines lane i with lane i + half, for ever smaller halves.
template <int kHalf = kLanes / 2, typename Vector, typename Combine>
SHOAL_INLINE auto Fold(Vector x, Combine combine) {
  if constexpr (kHalf == 0) {
    return x[0];
  } else {
    return Fold<kHalf / 2>(combine(x, Shuffle<StepOfOne<kHalf>>(x, x)), combine);
  }
}

template <typename Vector>
SHOAL_INLINE auto LargestLane(Vector x) {
  return Fold(x, [](Vector a, Vector b) { return Larger(a, b); });
}

SHOAL_INLINE float SumStripes(Floats (&stripes)[kStripeVectors]) {
  SHOAL_UNROLL
  for (int half = kStripeVectors / 2; half > 0; half /= 2) {
    SHOAL_UNROLL
    for (int i = 0; i < half; ++i) stripes[i] += stripes[i + half];
  }
  return Fold(stripes[0], [](Floats a, Floats b) { return a + b; });
}

// shoal::Exp, lane by lane.
SHOAL_INLINE Floats Exp(Floats x) {
  const Floats rounded = Fma(x, Splat(kLog2E), Splat(kRounder));
  const Floats twos = rounded - kRounder;
  const Floats rest = Fma(twos, Splat(-kLn2Low), Fma(twos, Splat(-kLn2High), x));
  Floats sum = Splat(kExpSeries[0]);
  SHOAL_UNROLL
  for (int i = 1; i < 8; ++i) sum = Fma(sum, rest, Splat(kExpSeries[i]));
  sum *= FloatsOf((BitsOf(rounded) + 127) << 23);
  sum = x < kExpLowest ? Floats{} : sum;
  return x > kExpHighest ? Splat(kInfinity) : sum;
}

SHOAL_INLINE Floats NanUnlessFinite(Floats x) {
  return (BitsOf(x) & kMagnitudeMask) < kInfinityBits ? x : Splat(kNan);
}

// Calls function(stripe vector, first, lanes) as ForEachVector would.
template <typename Function>
SHOAL_INLINE void ForEachStripe(int count, Function function) {
  int first = 0;
  for (; first + kStripes <= count; first += kStripes) {
    SHOAL_UNROLL
    for (int i = 0; i < kStripeVectors; ++i) function(i, first + i * kLanes, kLanes);
  }
  SHOAL_UNROLL
  for (int i = 0; i < kStripeVectors; ++i, first += kLanes) {
    if (first < count) function(i, first, Min(kLanes, count - first));
  }
}

SHOAL_INLINE float SumOfSquares(const float* x, int count) {
  Floats squares[kStripeVectors] = {};
  ForEachStripe(count, [&](int stripe, int i, int lanes) SHOAL_INLINE_LAMBDA {
    const Floats values = LoadFirst(x + i, lanes);
    squares[stripe] = Fma(values, values, squares[stripe]);
  });
  return SumStripes(squares);
}

SHOAL_INLINE void Scale(float* x, int count, float factor) {
  ForEachVector(count, [&](int i, int lanes) SHOAL_INLINE_LAMBDA {
    StoreFirst(LoadFirst(x + i, lanes) * factor, lanes, x + i);
  });
}

// Replaces each x with Exp(x * scale - largest), and returns their sum.
SHOAL_INLINE float Exponentiate(float* x, int count, float scale, float& largest) {
  const auto scaled = [&](int first, int lanes) SHOAL_INLINE_LAMBDA {
    const Floats values = LoadFirst(x + first, lanes) * scale;
    return lanes == kLanes ? values : LaneNumbers() < lanes ? values : Splat(-kInfinity);
  };
  Floats most = Splat(-kInfinity);
  ForEachVector(count, [&](int first, int lanes)
                           SHOAL_INLINE_LAMBDA { most = Larger(most, scaled(first, lanes)); });
  const float top = LargestLane(most);
  Floats sums[kStripeVectors] = {};
  ForEachStripe(count, [&](int stripe, int first, int lanes) SHOAL_INLINE_LAMBDA {
    const Floats weights = Exp(scaled(first, lanes) - top);
    StoreFirst(weights, lanes, x + first);
    sums[stripe] += weights;
  });
  largest = top;
  return SumStripes(sums);
}

}  // namespace shoal::cpu::SHOAL_KERNEL_SET

#endif  // SHOAL_KERNELS_CPU_SIMD_VECTOR_H_
