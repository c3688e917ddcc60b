#ifndef SHOAL_KERNELS_API_SHAPES_H_
#define SHOAL_KERNELS_API_SHAPES_H_

#include <cstddef>
#include <cstdint>

#include "kernels/api/dtype.h"

// The shapes that kernels work on, and the memory that each takes. The planner and the allocator
// both size memory from here, with no device at hand.
namespace shoal {

// Changes whenever any kernel's bits do. It is part of a reply's fingerprint.
inline constexpr int kArithmeticVersion = 1;

// Every allocation is aligned to this, and every size below but a row's is a multiple of it.
inline constexpr size_t kDeviceAlignment = 64;
// Weights are interleaved in groups of this many rows.
inline constexpr int kRowGroup = 16;
inline constexpr int kPageTokens = 32;

inline constexpr float kHalfOverflow = 65520;  // The least that f16 rounds to infinity.

size_t PackedMatrixBytes(DType type, int rows, int cols);

// What a product takes as input: floats, or int8 with a scale for every 32 or 256 values.
enum class ActivationFormat : uint8_t { kF32, kInt8By32, kInt8By256 };

ActivationFormat ActivationFormatFor(DType weights);

// Rows are self-contained and the same on every device, so they can travel to any expert shard.
size_t ActivationRowBytes(ActivationFormat format, int cols);

enum class FfnActivation : uint8_t {
  kSilu,  // silu(gate) * up
  // g * sigmoid(alpha * g) * (u + 1), with g = min(gate, limit) and u = clamp(up, -limit, limit).
  kClampedSilu,
  kLimitedSilu,  // silu(g) * u, with the same g and u.
  kGelu,         // gelu(gate) * up, by the tanh formula.
};

// down(activation(gate x, up x)). Its three packed matrices lie in that order in one slot. If it is
// biased, their three biases follow as plain floats, each rounded up to kDeviceAlignment.
struct FfnShape {
  DType gate_type;
  DType up_type;
  DType down_type;
  int width;
  int hidden;
  FfnActivation activation = FfnActivation::kSilu;
  float alpha = 1;
  float limit = 0;
  bool biased = false;

  size_t up_offset() const { return PackedMatrixBytes(gate_type, hidden, width); }
  size_t down_offset() const { return up_offset() + PackedMatrixBytes(up_type, hidden, width); }
  size_t gate_bias_offset() const {
    return down_offset() + PackedMatrixBytes(down_type, width, hidden);
  }
  size_t up_bias_offset() const { return gate_bias_offset() + BiasBytes(hidden); }
  size_t down_bias_offset() const { return up_bias_offset() + BiasBytes(hidden); }
  size_t slot_bytes() const { return down_bias_offset() + BiasBytes(width); }
  // The format that gate and up share, or kF32 if they differ.
  ActivationFormat input_format() const;
  // Whether it gives the same bits on every device, and so may move between any two tokens.
  bool quantized() const {
    return IsQuantized(gate_type) && IsQuantized(up_type) && IsQuantized(down_type);
  }

 private:
  size_t BiasBytes(int count) const;
};

enum class GateActivation : uint8_t { kSigmoid, kSilu };

// Value head h uses key head h / (value_heads / key_heads), or h % key_heads.
enum class HeadSharing : uint8_t { kGrouped, kTiled };

inline constexpr int kMostDeltaKeyDim = 256;
inline constexpr int kMostConvTaps = 10;  // With the gaps between dilated ones.

// A gated delta net's heads. Each value head's state is a matrix of key_dim by value_dim.
struct DeltaShape {
  int key_heads;
  int value_heads;  // A multiple of key_heads.
  int key_dim;      // At most kMostDeltaKeyDim.
  int value_dim;
  HeadSharing sharing = HeadSharing::kGrouped;
  bool decay_by_dim = false;  // Each key dimension has its own decay, and not only each head.

  bool operator==(const DeltaShape&) const = default;
};

// One sequence's state in one layer. These are multiples of 16; the layout is each device's own.
size_t DeltaStateFloats(const DeltaShape& shape);
size_t ConvStateFloats(int channels, int taps);

enum class KvType : uint8_t { kF16, kQ8_0 };

// One layer's cache. Dimensions are even; kQ8_0 needs multiples of 32.
struct KvShape {
  KvType type;
  int heads;
  int key_dim;
  int value_dim;
  // Latent attention stores keys alone: a value is the first `value_dim` numbers of its key.
  bool values_in_keys = false;
  // Its entries are read one by one, by SelectEntries and SparseAttention.
  bool sparse = false;
  // A sparse cache may have an entry for only the last of each so many tokens, in that token's
  // page. This divides kPageTokens, or is a multiple of it.
  int ratio = 1;

  SHOAL_INLINE int page_entries() const { return ratio < kPageTokens ? kPageTokens / ratio : 1; }

  bool operator==(const KvShape&) const = default;
};

// Keys and values are rounded as EncodeRow rounds this type.
constexpr DType StorageType(KvType type) {
  return type == KvType::kF16 ? DType::kF16 : DType::kQ8_0;
}

size_t KvPageBytes(const KvShape& shape);

// Which two numbers of a head rotate together: (2i, 2i + 1), or (i, i + dims / 2).
enum class RopePairing : uint8_t { kAdjacent, kHalves };

// How router logits become experts and weights.
struct RoutingRule {
  enum class Score : uint8_t { kSoftmax, kSigmoid, kRootSoftplus };
  enum class GroupScore : uint8_t { kBest, kSumOfBestTwo };

  int top_k = 0;
  Score score = Score::kSoftmax;
  // Experts come only from the best `groups_used` of `groups` equal runs of experts.
  int groups = 1;
  int groups_used = 1;
  GroupScore group_score = GroupScore::kSumOfBestTwo;
  bool normalize = true;  // The chosen scores are made to sum to one,
  float scale = 1;        // then multiplied by this.
};

// The workspace that one call needs, for up to `rows` rows on a device with `threads` threads.
size_t MatMulWorkspaceBytes(int rows, int heads, int cols, int threads);
// For Ffn (one expert, top_k of one) and Experts.
size_t FfnWorkspaceBytes(const FfnShape& shape, int rows, int experts, int top_k, int threads);
// `context` is the most entries that a row sees.
size_t AttentionWorkspaceBytes(const KvShape& shape, int rows, int heads, int context, int threads);
size_t SelectionWorkspaceBytes(const KvShape& keys, int rows, int context);
size_t DeltaRuleWorkspaceBytes(const DeltaShape& shape, int rows, int threads);

}  // namespace shoal

#endif  // SHOAL_KERNELS_API_SHAPES_H_
