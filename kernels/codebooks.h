#ifndef SHOAL_KERNELS_CODEBOOKS_H_
#define SHOAL_KERNELS_CODEBOOKS_H_

#include <cstdint>

// The tables that the IQ types and MXFP4 index.
namespace shoal {

extern const int8_t kIq4Levels[16];
extern const int8_t kMxfp4Levels[16];

// Indexed by a grid's level, plus 8 if the weight is negative.
extern const int8_t kIq2Levels[16];
extern const int8_t kIq3XxsLevels[16];
extern const int8_t kIq3SLevels[16];

// An entry holds the levels of four weights in its bytes' low nibbles, and for IQ1 and IQ2 those of
// the next four in the high nibbles. IQ1's levels 0, 1 and 2 stand for -1, 0 and 1.
extern const uint32_t kIq1Grid[2048];
extern const uint32_t kIq2XxsGrid[256];
extern const uint32_t kIq2XsGrid[512];
extern const uint32_t kIq2SGrid[1024];
extern const uint32_t kIq3XxsGrid[256];
extern const uint32_t kIq3SGrid[512];

}  // namespace shoal

#endif  // SHOAL_KERNELS_CODEBOOKS_H_
