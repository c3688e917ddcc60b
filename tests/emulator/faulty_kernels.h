#ifndef SHOAL_TESTS_EMULATOR_FAULTY_KERNELS_H_
#define SHOAL_TESTS_EMULATOR_FAULTY_KERNELS_H_

#include <cstdint>

#include "kernels/cuda/queue.h"

namespace shoal::emulator {

enum class Mistake {
  kNone,
  kReadPastEnd,
  kMisaligned,
  kPastSharedMemory,
  kDivergentBarrier,
  kMaskWithoutSelf,
  kLaneMissesShuffle,
  kPartialMma,
  kCopyNotAwaited,
  kSharedNotWritten
};

inline constexpr int kReversedWords = 128;
// Reverses kReversedWords words by way of shared memory, unless the mistake spoils it.
void Reverse(cuda::Queue& queue, const cuda::LaunchShape& shape, Mistake mistake, uint32_t* words);

// c[16][8] += a[16][K] * b[8][K], where a row is 32 bytes.
enum class Numbers { kS8, kF16, kBf16 };
void Multiply(cuda::Queue& queue, Numbers numbers, const uint32_t* a, const uint32_t* b,
              uint32_t* c);

// One warp writes kLaneResults words for each lane.
inline constexpr int kLaneResults = 6;
void ExchangeLanes(cuda::Queue& queue, uint32_t* results);

}  // namespace shoal::emulator

#endif  // SHOAL_TESTS_EMULATOR_FAULTY_KERNELS_H_
