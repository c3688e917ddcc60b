#ifndef SHOAL_KERNELS_API_DTYPE_H_
#define SHOAL_KERNELS_API_DTYPE_H_

#include <array>
#include <cstddef>
#include <cstdint>
#include <optional>

#include "common/inline.h"

namespace shoal {

// How weights are stored. The values are GGUF's type ids.
enum class DType : uint8_t {
  kF32 = 0,
  kF16 = 1,
  kQ4_0 = 2,
  kQ4_1 = 3,
  kQ5_0 = 6,
  kQ5_1 = 7,
  kQ8_0 = 8,
  kQ2_K = 10,
  kQ3_K = 11,
  kQ4_K = 12,
  kQ5_K = 13,
  kQ6_K = 14,
  kIQ2_XXS = 16,
  kIQ2_XS = 17,
  kIQ3_XXS = 18,
  kIQ1_S = 19,
  kIQ4_NL = 20,
  kIQ3_S = 21,
  kIQ2_S = 22,
  kIQ4_XS = 23,
  kIQ1_M = 29,
  kBF16 = 30,
  kMXFP4 = 39,
  // Shoal's own, which holds NVFP4: a float scale, 16 int8 scales of runs, and MXFP4's codes.
  kFP4_K = 250,
  // Its own too, for the types of one and two bits: a half scale, and codes from -1 to 2.
  kQ2_B = 251,
};

struct DTypeInfo {
  DType type;
  const char* name;
  int block_values;
  int block_bytes;
};

inline constexpr auto kDTypes = std::to_array<DTypeInfo>({
    {DType::kF32, "F32", 1, 4},
    {DType::kF16, "F16", 1, 2},
    {DType::kBF16, "BF16", 1, 2},
    {DType::kQ8_0, "Q8_0", 32, 34},
    {DType::kQ4_0, "Q4_0", 32, 18},
    {DType::kQ4_1, "Q4_1", 32, 20},
    {DType::kQ5_0, "Q5_0", 32, 22},
    {DType::kQ5_1, "Q5_1", 32, 24},
    {DType::kQ2_K, "Q2_K", 256, 84},
    {DType::kQ3_K, "Q3_K", 256, 110},
    {DType::kQ4_K, "Q4_K", 256, 144},
    {DType::kQ5_K, "Q5_K", 256, 176},
    {DType::kQ6_K, "Q6_K", 256, 210},
    {DType::kIQ1_S, "IQ1_S", 256, 50},
    {DType::kIQ1_M, "IQ1_M", 256, 56},
    {DType::kIQ2_XXS, "IQ2_XXS", 256, 66},
    {DType::kIQ2_XS, "IQ2_XS", 256, 74},
    {DType::kIQ2_S, "IQ2_S", 256, 82},
    {DType::kIQ3_XXS, "IQ3_XXS", 256, 98},
    {DType::kIQ3_S, "IQ3_S", 256, 110},
    {DType::kIQ4_NL, "IQ4_NL", 32, 18},
    {DType::kIQ4_XS, "IQ4_XS", 256, 136},
    {DType::kMXFP4, "MXFP4", 32, 17},
    {DType::kFP4_K, "FP4_K", 256, 148},
    {DType::kQ2_B, "Q2_B", 32, 10},
});

constexpr std::optional<DType> DTypeFromId(uint32_t id) {
  for (const DTypeInfo& info : kDTypes) {
    if (static_cast<uint32_t>(info.type) == id && info.type < DType::kFP4_K) return info.type;
  }
  return std::nullopt;
}

// A GPU kernel may use this, and those below, only in constant expressions.
SHOAL_INLINE constexpr const DTypeInfo& InfoOf(DType type) {
  for (const DTypeInfo& info : kDTypes) {
    if (info.type == type) return info;
  }
  return kDTypes[0];
}

SHOAL_INLINE constexpr bool IsQuantized(DType type) { return InfoOf(type).block_values > 1; }

// The size of a row as model files store it. `cols` is a whole number of blocks.
SHOAL_INLINE constexpr size_t FileRowBytes(DType type, int64_t cols) {
  return cols / InfoOf(type).block_values * InfoOf(type).block_bytes;
}

}  // namespace shoal

#endif  // SHOAL_KERNELS_API_DTYPE_H_
