#ifndef SHOAL_TESTS_EMULATOR_BUILTINS_H_
#define SHOAL_TESTS_EMULATOR_BUILTINS_H_

#include <math.h>
#include <string.h>
#include <vector_functions.h>
#include <vector_types.h>

#include <cstdint>
#include <type_traits>
#include <utility>

#include "tests/emulator/thread.h"

// What nvcc gives every kernel source without being asked. Approximate functions, such as __expf,
// are left out on purpose: their bits differ between cards.

#undef __launch_bounds__
#define __launch_bounds__(...)
#undef __grid_constant__
#define __grid_constant__
#undef __shared__
#define __shared__ use_SharedMemory_instead
// Forcing it would only slow the build.
#undef __forceinline__
#define __forceinline__ inline

// NOLINTBEGIN(google-runtime-int): these are CUDA's own signatures.

inline constexpr int warpSize = 32;

#define SHOAL_CALLER const char *file = __builtin_FILE(), int line = __builtin_LINE()
inline void __syncthreads(SHOAL_CALLER) { shoal::emulator::SyncThreads({file, line}, false); }
inline int __syncthreads_count(int predicate, SHOAL_CALLER) {
  return shoal::emulator::SyncThreads({file, line}, predicate != 0);
}
inline int __syncthreads_or(int predicate, SHOAL_CALLER) {
  return __syncthreads_count(predicate, file, line) > 0;
}
inline int __syncthreads_and(int predicate, SHOAL_CALLER) {
  return __syncthreads_count(!predicate, file, line) == 0;
}
inline void __syncwarp(unsigned mask = ~0U, SHOAL_CALLER) {
  shoal::emulator::SyncWarp({file, line}, mask);
}
#undef SHOAL_CALLER
inline void __threadfence() {}
inline void __threadfence_block() {}
[[noreturn]] inline void __trap() { shoal::emulator::Fault("__trap()"); }

namespace shoal::emulator {

template <typename T>
auto Shuffled(Shuffle kind, unsigned mask, T value, int operand, int width) {
  static_assert(std::is_arithmetic_v<T>);
  auto promoted = +value;
  uint64_t bits = 0;
  memcpy(&bits, &promoted, sizeof(promoted));
  bits = ShuffleBits(kind, mask, bits, operand, width);
  memcpy(&promoted, &bits, sizeof(promoted));
  return promoted;
}

// Applies `operation` to each pair of bytes, read as `Byte`.
template <typename Byte, typename Operation>
unsigned Bytewise(unsigned a, unsigned b, Operation operation) {
  unsigned result = 0;
#pragma GCC unroll 4
  for (int shift = 0; shift < 32; shift += 8) {
    result |= (operation(static_cast<Byte>(a >> shift), static_cast<Byte>(b >> shift)) & 0xffU)
              << shift;
  }
  return result;
}

template <typename Byte>
unsigned Dot4(unsigned a, unsigned b, unsigned sum) {
#pragma GCC unroll 4
  for (int shift = 0; shift < 32; shift += 8) {
    sum += static_cast<Byte>(a >> shift) * static_cast<Byte>(b >> shift);
  }
  return sum;
}

constexpr int Clamped(int x, int low, int high) { return x < low ? low : x > high ? high : x; }

// The types that CUDA has atomics for. Notably, uint64_t is not among them.
template <typename T>
concept Atomic =
    std::is_same_v<T, int> || std::is_same_v<T, unsigned> || std::is_same_v<T, unsigned long long>;

}  // namespace shoal::emulator

template <typename T>
auto __shfl_sync(unsigned mask, T value, int operand, int width = 32) {
  return shoal::emulator::Shuffled(shoal::emulator::Shuffle::kIndex, mask, value, operand, width);
}
template <typename T>
auto __shfl_up_sync(unsigned mask, T value, int operand, int width = 32) {
  return shoal::emulator::Shuffled(shoal::emulator::Shuffle::kUp, mask, value, operand, width);
}
template <typename T>
auto __shfl_down_sync(unsigned mask, T value, int operand, int width = 32) {
  return shoal::emulator::Shuffled(shoal::emulator::Shuffle::kDown, mask, value, operand, width);
}
template <typename T>
auto __shfl_xor_sync(unsigned mask, T value, int operand, int width = 32) {
  return shoal::emulator::Shuffled(shoal::emulator::Shuffle::kXor, mask, value, operand, width);
}

inline unsigned __ballot_sync(unsigned mask, int predicate) {
  return shoal::emulator::Ballot(mask, predicate != 0);
}
inline int __any_sync(unsigned mask, int predicate) { return __ballot_sync(mask, predicate) != 0; }
inline int __all_sync(unsigned mask, int predicate) { return __ballot_sync(mask, !predicate) == 0; }
inline unsigned __match_any_sync(unsigned mask, uint64_t value) {
  return shoal::emulator::MatchAny(mask, value);
}

inline int __dp4a(int a, int b, int c) { return shoal::emulator::Dot4<int8_t>(a, b, c); }
inline unsigned __dp4a(unsigned a, unsigned b, unsigned c) {
  return shoal::emulator::Dot4<uint8_t>(a, b, c);
}

// Only three bits of each nibble count.
inline unsigned __byte_perm(unsigned low, unsigned high, unsigned selector) {
  const uint64_t bytes = uint64_t{high} << 32 | low;
  unsigned result = 0;
#pragma GCC unroll 4
  for (int i = 0; i < 4; ++i) result |= (bytes >> 8 * (selector >> 4 * i & 7) & 0xff) << 8 * i;
  return result;
}
inline unsigned __funnelshift_r(unsigned low, unsigned high, unsigned shift) {
  return (uint64_t{high} << 32 | low) >> (shift & 31);
}
inline unsigned __funnelshift_l(unsigned low, unsigned high, unsigned shift) {
  return (uint64_t{high} << 32 | low) << (shift & 31) >> 32;
}

#define SHOAL_BYTEWISE(name, Byte, ...)                                                     \
  inline unsigned name(unsigned x, unsigned y) {                                            \
    return shoal::emulator::Bytewise<Byte>(x, y, [](int a, int b) { return __VA_ARGS__; }); \
  }
SHOAL_BYTEWISE(__vadd4, uint8_t, a + b)
SHOAL_BYTEWISE(__vsub4, uint8_t, a - b)
SHOAL_BYTEWISE(__vaddss4, int8_t, shoal::emulator::Clamped(a + b, -128, 127))
SHOAL_BYTEWISE(__vsubss4, int8_t, shoal::emulator::Clamped(a - b, -128, 127))
SHOAL_BYTEWISE(__vcmpeq4, uint8_t, -(a == b))
SHOAL_BYTEWISE(__vcmpne4, uint8_t, -(a != b))
#undef SHOAL_BYTEWISE
inline unsigned __vneg4(unsigned x) { return __vsub4(0, x); }

inline int __popc(unsigned x) { return __builtin_popcount(x); }
inline int __popcll(unsigned long long x) { return __builtin_popcountll(x); }
inline int __ffs(int x) { return __builtin_ffs(x); }
inline int __clz(int x) { return x == 0 ? 32 : __builtin_clz(x); }
inline unsigned __umulhi(unsigned a, unsigned b) { return uint64_t{a} * b >> 32; }

inline int __float_as_int(float x) { return __builtin_bit_cast(int, x); }
inline unsigned __float_as_uint(float x) { return __builtin_bit_cast(unsigned, x); }
inline float __int_as_float(int x) { return __builtin_bit_cast(float, x); }
inline float __uint_as_float(unsigned x) { return __builtin_bit_cast(float, x); }
inline float __int2float_rn(int x) { return static_cast<float>(x); }
inline int __float2int_rn(float x) {
  return isnan(x) ? 0 : static_cast<int>(fmin(fmax(rint(x), -0x1p31), 0x1p31 - 1));
}
inline float __fmaf_rn(float a, float b, float c) { return fmaf(a, b, c); }
inline float __fadd_rn(float a, float b) { return a + b; }
inline float __fmul_rn(float a, float b) { return a * b; }
inline float __fdiv_rn(float a, float b) { return a / b; }

template <typename A, typename B>
auto min(A a, B b) {
  using Both = decltype(a + b);
  if constexpr (std::is_floating_point_v<Both>) return static_cast<Both>(fmin(a, b));
  return static_cast<Both>(b < a ? b : a);
}
template <typename A, typename B>
auto max(A a, B b) {
  using Both = decltype(a + b);
  if constexpr (std::is_floating_point_v<Both>) return static_cast<Both>(fmax(a, b));
  return static_cast<Both>(a < b ? b : a);
}

template <typename T>
T __ldg(const T* from) {
  return *from;
}
template <typename T>
T __ldcg(const T* from) {
  return *from;
}
template <typename T>
T __ldcs(const T* from) {
  return *from;
}

#define SHOAL_ATOMIC(name, ...)                  \
  template <shoal::emulator::Atomic T>           \
  T name(T* at, std::type_identity_t<T> value) { \
    return std::exchange(*at, __VA_ARGS__);      \
  }
SHOAL_ATOMIC(atomicAdd, *at + value)
SHOAL_ATOMIC(atomicSub, *at - value)
SHOAL_ATOMIC(atomicMin, min(*at, value))
SHOAL_ATOMIC(atomicMax, max(*at, value))
SHOAL_ATOMIC(atomicAnd, value&* at)
SHOAL_ATOMIC(atomicOr, value | *at)
SHOAL_ATOMIC(atomicExch, value)
#undef SHOAL_ATOMIC
template <shoal::emulator::Atomic T>
T atomicCAS(T* at, std::type_identity_t<T> expected, std::type_identity_t<T> value) {
  return std::exchange(*at, *at == expected ? value : +*at);
}

// NOLINTEND(google-runtime-int)

#endif  // SHOAL_TESTS_EMULATOR_BUILTINS_H_
