#ifndef SHOAL_KERNELS_CUDA_ROUTING_OPS_H_
#define SHOAL_KERNELS_CUDA_ROUTING_OPS_H_

#include <cstdint>

#include "kernels/api/operands.h"
#include "kernels/cuda/small_op.h"

// kernels/api/device.h says what each of these does.
namespace shoal::cuda {

// These are run by a warp that has one row, in which lane i owns experts i, i + 32, ...

// False if a logit is not finite.
__device__ __forceinline__ bool ScoreExperts(const float* logits, int experts,
                                             RoutingRule::Score score, float* scores) {
  const int lane = LaneIndex();
  const bool softmax = score == RoutingRule::Score::kSoftmax;
  float largest = -kInfinity;
  bool bad = false;
  Sweep<8>(
      lane, experts, kWarpLanes, [&](int i) { return logits[i]; },
      [&](int i, float logit) {
        bad = bad || MagnitudeBits(logit) >= kInfinityBits;
        largest = Larger(largest, logit);
        scores[i] = softmax ? logit : ScoreOf(logit, score);
      });
  if (__ballot_sync(kAllLanes, bad) != 0) return false;
  if (!softmax) return true;
  largest = WarpMax(largest);
  float stripe = 0;
  for (int i = lane; i < experts; i += kWarpLanes) {
    scores[i] = Exp(scores[i] - largest);
    stripe += scores[i];
  }
  const float inverse = 1 / WarpSum(stripe);
  for (int i = lane; i < experts; i += kWarpLanes) scores[i] *= inverse;
  return true;
}

__device__ __forceinline__ void DropGroups(const RoutingRule& rule, int experts, float* ranks,
                                           float* group_scores) {
  const int lane = LaneIndex();
  const int size = experts / rule.groups;
  const bool add_second = rule.group_score == RoutingRule::GroupScore::kSumOfBestTwo && size > 1;
  for (int group = lane; group < rule.groups; group += kWarpLanes) {
    float best = -kInfinity;
    float second = -kInfinity;
    // Each lane starts at another place, and so in another bank.
    for (int i = 0, at = lane % size; i < size; ++i, at = at + 1 == size ? 0 : at + 1) {
      const float rank = ranks[group * size + at];
      second = Larger(second, Smaller(best, rank));
      best = Larger(best, rank);
    }
    group_scores[group] = add_second ? best + second : best;
  }
  __syncwarp();
  for (int i = lane; i < rule.groups * size; i += kWarpLanes) {
    const int group = i / size;
    const float own = group_scores[group];
    int ahead = 0;
    for (int other = 0; other < rule.groups; ++other) {
      ahead += group_scores[other] > own || (group_scores[other] == own && other < group);
    }
    if (ahead >= rule.groups_used) ranks[i] = -kInfinity;
  }
}

struct RouteOp {
  static constexpr OpKind kKind = OpKind::kRoute;

  __device__ __forceinline__ void Run(int row, int /*part*/) const {
    if (threadIdx.x >= kWarpLanes) return;
    const int lane = LaneIndex();
    const int experts = logits.cols;
    float* scores = SharedMemory<float>();
    float* ranks = scores + experts;
    int32_t* routes = all_routes + int64_t{row} * rule.top_k;
    float* weights = all_weights + int64_t{row} * rule.top_k;
    if (!ScoreExperts(logits.at(row), experts, rule.score, scores)) {
      for (int place = lane; place < rule.top_k; place += kWarpLanes) {
        routes[place] = place;
        weights[place] = kNan;
      }
      return;
    }
    Sweep<8>(
        lane, experts, kWarpLanes, [&](int i) { return bias ? scores[i] + bias[i] : scores[i]; },
        [&](int i, float rank) { ranks[i] = rank; });
    __syncwarp();
    if (rule.groups_used < rule.groups) DropGroups(rule, experts, ranks, ranks + experts);

    // Keys are distinct, so each place takes the largest below the last.
    uint64_t last = ~uint64_t{0};
    float total = 0;
    for (int place = 0; place < rule.top_k; ++place) {
      uint64_t best = 0;
      for (int i = lane; i < experts; i += kWarpLanes) {
        const uint64_t key = uint64_t{OrderedBits(ranks[i])} << 32 | (experts - i);
        if (key < last) best = Larger(best, key);
      }
      last = WarpMax(best);
      const int expert = experts - static_cast<uint32_t>(last);
      total += scores[expert];
      if (place % kWarpLanes == lane) routes[place] = expert;
    }
    const float divisor = rule.normalize ? total + 1e-20F : 1;
    for (int place = lane; place < rule.top_k; place += kWarpLanes) {
      weights[place] = scores[routes[place]] / divisor * rule.scale;
    }
  }

  View logits;
  const float* bias;
  RoutingRule rule;
  int32_t* all_routes;
  float* all_weights;
};

// All the routes are one row.
struct CountOp {
  static constexpr OpKind kKind = OpKind::kCount;
  static constexpr int kPartRoutes = 1024;

  __device__ __forceinline__ void Run(int /*row*/, int part) const {
    const int end = Smaller<int>(routes.size, (part + 1) * kPartRoutes);
    for (int i = part * kPartRoutes + threadIdx.x; i < end; i += blockDim.x) {
      if (MagnitudeBits(weights[i]) > kInfinityBits) continue;
      // NOLINTNEXTLINE(google-runtime-int): the type that CUDA's atomics take.
      atomicAdd(reinterpret_cast<unsigned long long*>(counts + routes.data[i]), 1ULL);
    }
  }

  DeviceSpan<const int32_t> routes;
  const float* weights;
  uint64_t* counts;
};

}  // namespace shoal::cuda

#endif  // SHOAL_KERNELS_CUDA_ROUTING_OPS_H_
