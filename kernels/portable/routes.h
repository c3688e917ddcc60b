#ifndef SHOAL_KERNELS_PORTABLE_ROUTES_H_
#define SHOAL_KERNELS_PORTABLE_ROUTES_H_

#include <cstdint>

#include "kernels/api/device_memory.h"
#include "kernels/arithmetic.h"
#include "kernels/portable/team.h"

namespace shoal {

// Device::Route for experts that are given. Its score is not softmax. A row with an expert that
// does not exist comes out as one with a NaN does.
struct FixedRouteOp {
  OpExtent Extent() const { return {logits.rows, 1, 1}; }

  template <typename Team>
  SHOAL_BY_TEAM void Run(Team team, int row, int /*part*/) const {
    int32_t* own_routes = routes + int64_t{row} * rule.top_k;
    float* own_weights = weights + int64_t{row} * rule.top_k;
    team.ForEach(1, [&](int) {
      float total = 0;
      for (int i = 0; i < rule.top_k; ++i) {
        const uint32_t expert = BitsOf(experts.at(row)[i]);
        const bool valid = expert < static_cast<uint32_t>(logits.cols);
        own_routes[i] = static_cast<int32_t>(expert);
        own_weights[i] =
            valid ? ScoreOf(NanUnlessFinite(logits.at(row)[expert]), rule.score) : kNan;
        total += own_weights[i];
      }
      const bool spoiled = !(total >= 0);
      const float divisor = rule.normalize ? total + 1e-20F : 1;
      for (int i = 0; i < rule.top_k; ++i) {
        own_weights[i] = spoiled ? kNan : own_weights[i] / divisor * rule.scale;
        if (spoiled) own_routes[i] = i;
      }
      MergeRepeats(own_routes, own_weights);
    });
  }

  // A row's experts must be distinct, so a repeat becomes an unused one that weighs nothing.
  SHOAL_INLINE void MergeRepeats(int32_t* own_routes, float* own_weights) const {
    const auto find = [&](int32_t expert) {
      int i = 0;
      while (i < rule.top_k && own_routes[i] != expert) ++i;
      return i;
    };
    for (int i = 1; i < rule.top_k; ++i) {
      const int first = find(own_routes[i]);
      if (first == i) continue;
      own_weights[first] += own_weights[i];
      own_weights[i] = 0;
      int32_t unused = 0;
      while (find(unused) < rule.top_k) ++unused;
      own_routes[i] = unused;
    }
  }

  View logits;
  View experts;  // As the bits of int32.
  RoutingRule rule;
  int32_t* routes;
  float* weights;
};

// Multiplies each route's weight by its expert's scale.
struct ScaleRoutesOp {
  OpExtent Extent() const { return {weights.rows, 1, weights.cols}; }

  template <typename Team>
  SHOAL_BY_TEAM void Run(Team team, int row, int /*part*/) const {
    team.ForEach(weights.cols,
                 [&](int i) { weights.at(row)[i] *= scales[routes[row * weights.cols + i]]; });
  }

  const int32_t* routes;
  const float* scales;
  View weights;
};

}  // namespace shoal

#endif  // SHOAL_KERNELS_PORTABLE_ROUTES_H_
