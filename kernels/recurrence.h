#ifndef SHOAL_KERNELS_RECURRENCE_H_
#define SHOAL_KERNELS_RECURRENCE_H_

#include <cstddef>

#include "common/rounding.h"
#include "kernels/api/operands.h"
#include "kernels/arithmetic.h"

// The parts of the delta rule that every device shares.
namespace shoal {

// A sum over key dimensions adds up this many, then adds those partial sums in order.
inline constexpr int kDeltaSpanDims = 32;
// A state's columns are independent. They lie in blocks of this many, each as [key_dim][column].
inline constexpr int kDeltaBlockCols = 32;

SHOAL_INLINE int DeltaBlocksPerHead(const DeltaShape& shape) {
  return CeilDiv(shape.value_dim, kDeltaBlockCols);
}

SHOAL_INLINE size_t DeltaBlockFloats(const DeltaShape& shape) {
  return static_cast<size_t>(shape.key_dim) * kDeltaBlockCols;
}

SHOAL_INLINE int KeyHeadOf(const DeltaShape& shape, int value_head) {
  return shape.sharing == HeadSharing::kTiled ? value_head % shape.key_heads
                                              : value_head / (shape.value_heads / shape.key_heads);
}

// What a key is multiplied by, given the sum of its squares; and a query.
SHOAL_INLINE float KeyFactor(float squares) { return 1 / __builtin_sqrtf(squares + 1e-6F); }
SHOAL_INLINE float QueryFactor(float squares, int key_dim) {
  return KeyFactor(squares) / __builtin_sqrtf(static_cast<float>(key_dim));
}

// How much of the state a token keeps.
SHOAL_INLINE float DecayOf(float logit, float bias, float scale, float bound) {
  // Less than this would fill the state with subnormals, on which some CPUs are very slow.
  constexpr float kLeastExponent = -60;
  const float x = NanUnlessFinite(logit + bias);
  const float exponent = bound < 0 ? bound * Sigmoid(-scale * x) : scale * Softplus(x);
  return exponent < kLeastExponent ? 0 : Exp(exponent);
}

// Of a head, or of one of its dimensions.
SHOAL_INLINE float DecayOf(const DeltaRuleBatch& operands, int row, int head, int dim = 0) {
  const int at = operands.shape.decay_by_dim ? head * operands.shape.key_dim + dim : head;
  return DecayOf(operands.decays.at(row)[at], operands.decay_bias.data[at],
                 operands.decay_scale.data[head], operands.decay_bound);
}

SHOAL_INLINE float BetaOf(float logit) { return Sigmoid(NanUnlessFinite(logit)); }

// The multiple of the key that a column gains. `recalled` is the key times the undecayed column.
// With a decay for each dimension, that key has been multiplied by them, and `decay` is one.
SHOAL_INLINE float DeltaOf(float value, float recalled, float decay, float beta) {
  return NanUnlessFinite(Fma(-decay, recalled, value) * beta);
}

}  // namespace shoal

#endif  // SHOAL_KERNELS_RECURRENCE_H_
