#include <cmath>
#include <complex>
#include <numeric>
#include <vector>

#include "kernels/arithmetic.h"
#include "kernels/self_test/random_rows.h"
#include "tests/kernels/harness.h"

namespace shoal {
namespace {

using RowsTest = DeviceTest;

constexpr int kRows = 40;
constexpr int kHeads = 2;
constexpr int kWidths[] = {2, 8, 14, 24, 40, 64, 82, 1030};

// Runs `op` on a copy of `values`, and returns the copy.
template <typename Op>
std::vector<float> InPlace(const std::vector<float>& values, int heads, int cols, Op op) {
  const Guarded<float> x(values);
  {
    const NoAllocations none;
    op(x.view(kRows, heads, cols));
  }
  return x.values();
}

TEST_F(RowsTest, RmsNorm) {
  for (int cols : kWidths) {
    const std::vector<float> x = RandomFloats(kRows * kHeads * cols, 1, 0.01F);
    const Guarded<float> weight(RandomFloats(cols, 2));
    const std::vector<float> out = OnEveryDevice([&](Device& device) {
      return InPlace(x, kHeads, cols,
                     [&](View view) { device.RmsNorm(view, weight.span(), 1e-5F, view); });
    });
    for (size_t first = 0; first < x.size(); first += cols) {
      const double squares = std::inner_product(&x[first], &x[first] + cols, &x[first], 0.0);
      for (int i = 0; i < cols; ++i) {
        ASSERT_NEAR(out[first + i],
                    x[first + i] / std::sqrt(squares / cols + 1e-5) * weight.data()[i], 2e-6);
      }
    }
  }
  ExpectDigest(0x9319be0dbb1a8c4e);
}

TEST_F(RowsTest, RopeIsAComplexProduct) {
  for (int cols : kWidths) {
    for (RopePairing pairing : {RopePairing::kAdjacent, RopePairing::kHalves}) {
      // Only the end of each head rotates.
      const int width = cols + 3;
      const std::vector<float> x = RandomFloats(kRows * kHeads * width, 3);
      const Guarded<float> angles(RandomFloats(kRows * cols, 4, 0.5F));
      const std::vector<float> out = OnEveryDevice([&](Device& device) {
        return InPlace(x, kHeads, width,
                       [&](View view) { device.Rope(view.Cols(3, cols), angles.span(), pairing); });
      });
      for (int head = 0; head < kRows * kHeads; ++head) {
        ASSERT_TRUE(SameBits({&out[head * width], 3}, {&x[head * width], 3}));
        for (int i = 0; i < cols / 2; ++i) {
          const int a = head * width + 3 + (pairing == RopePairing::kAdjacent ? 2 * i : i);
          const int b = a + (pairing == RopePairing::kAdjacent ? 1 : cols / 2);
          const float* angle = angles.data() + head / kHeads * cols + 2 * i;
          const auto turned =
              std::complex<double>(x[a], x[b]) * std::complex<double>(angle[0], angle[1]);
          ASSERT_NEAR(out[a], turned.real(), 5e-7);
          ASSERT_NEAR(out[b], turned.imag(), 5e-7);
        }
      }
    }
  }
  ExpectDigest(0x269ab1b32514da54);
}

TEST_F(RowsTest, AddScaledAndCombine) {
  constexpr int kTopK = 3;
  for (int cols : kWidths) {
    const std::vector<float> start = RandomFloats(kRows * cols, 5);
    const Guarded<float> x(RandomFloats(kRows * cols, 6));
    const Guarded<float> weights(RandomFloats(kRows * kTopK, 7));
    std::vector<uint16_t> bits;
    for (float value : RandomFloats(kRows * kTopK * cols, 8)) bits.push_back(FloatToBf16(value));
    const Guarded<uint16_t> outputs(bits);
    const std::vector<float> out = OnEveryDevice([&](Device& device) {
      return InPlace(start, 1, cols, [&](View sum) {
        device.AddScaled(x.view(kRows, 1, cols), 0.3F, sum);
        device.Combine(outputs.span(), weights.span(), kTopK, 0.22F, sum);
      });
    });
    for (int i = 0; i < out.size(); ++i) {
      double expected = start[i] + 0.3 * x.data()[i];
      for (int route = i / cols * kTopK; route < (i / cols + 1) * kTopK; ++route) {
        expected += 0.22 * weights.data()[route] * Bf16ToFloat(bits[route * cols + i % cols]);
      }
      ASSERT_NEAR(out[i], expected, 1e-6);
    }
  }
  ExpectDigest(0xc3a15b943602f39b);
}

// Each row's experts, then each row's weights.
std::vector<float> RunRoute(Device& device, const std::vector<float>& logits, int experts,
                            const std::vector<float>& bias, const RoutingRule& rule) {
  const int rows = static_cast<int>(logits.size()) / experts;
  const Guarded<float> x(logits);
  const Guarded<int32_t> routes(rows * rule.top_k);
  const Guarded<float> weights(rows * rule.top_k);
  {
    const NoAllocations none;
    device.Route(x.view(rows, 1, experts), {bias.data(), bias.size()}, rule, routes.span(),
                 weights.span());
  }
  std::vector<float> result(routes.data(), routes.data() + routes.span().size);
  for (float weight : weights.values()) result.push_back(weight);
  return result;
}

std::vector<int> BestFirst(const std::vector<double>& values) {
  std::vector<int> order(values.size());
  std::iota(order.begin(), order.end(), 0);
  std::stable_sort(order.begin(), order.end(), [&](int a, int b) { return values[a] > values[b]; });
  return order;
}

std::vector<std::pair<int, double>> ExactRoutes(std::span<const float> logits,
                                                const std::vector<float>& bias,
                                                const RoutingRule& rule) {
  double total = 0;
  for (double logit : logits) total += std::exp(logit);
  std::vector<double> scores;
  for (double logit : logits) {
    scores.push_back(rule.score == RoutingRule::Score::kSoftmax ? std::exp(logit) / total
                                                                : 1 / (1 + std::exp(-logit)));
  }
  std::vector<double> ranks = scores;
  for (size_t i = 0; i < bias.size(); ++i) ranks[i] += bias[i];

  const int size = static_cast<int>(logits.size()) / rule.groups;
  std::vector<double> group_scores;
  for (auto first = ranks.begin(); first != ranks.end(); first += size) {
    const std::vector<int> order = BestFirst({first, first + size});
    group_scores.push_back(first[order[0]] + (rule.group_score == RoutingRule::GroupScore::kBest
                                                  ? 0
                                                  : first[order[1]]));
  }
  const std::vector<int> groups = BestFirst(group_scores);
  for (int i = rule.groups_used; i < rule.groups; ++i)
    std::fill_n(&ranks[groups[i] * size], size, -1e9);

  std::vector<int> chosen = BestFirst(ranks);
  chosen.resize(rule.top_k);
  double sum = 0;
  for (int expert : chosen) sum += scores[expert];
  std::vector<std::pair<int, double>> routes(chosen.size());
  for (size_t i = 0; i < chosen.size(); ++i)
    routes[i] = {chosen[i], scores[chosen[i]] / (rule.normalize ? sum : 1) * rule.scale};
  return routes;
}

TEST_F(RowsTest, AnExpertThatATokenNamesTwiceGetsBothWeights) {
  const std::vector<float> result = OnEveryDevice([](Device& device) {
    const Guarded<float> logits(std::vector<float>(5, 1));
    const Guarded<int32_t> given(std::vector<int32_t>{2, 0, 2, 2});
    const Guarded<int32_t> routes(4);
    const Guarded<float> weights(4);
    device.Run(FixedRouteOp{logits.view(1, 1, 5),
                            View::Dense(reinterpret_cast<float*>(given.data()), 1, 1, 4),
                            {4, RoutingRule::Score::kSigmoid},
                            routes.data(),
                            weights.data()});
    EXPECT_EQ(routes.values(), (std::vector<int32_t>{2, 0, 1, 3}));
    return weights.values();
  });
  EXPECT_EQ(result, (std::vector<float>{0.75, 0.25, 0, 0}));
}

TEST_F(RowsTest, RoutesAsSortingInDoublesDoes) {
  using enum RoutingRule::Score;
  const struct {
    int experts;
    bool biased;
    RoutingRule rule;
  } cases[] = {
      {128, false, {.top_k = 8}},
      {5, false, {.top_k = 5, .normalize = false}},
      {160, false, {6, kSoftmax, 8, 3, RoutingRule::GroupScore::kBest, false, 16}},
      {256, true, {.top_k = 8, .score = kSigmoid, .groups = 8, .groups_used = 4, .scale = 2.5F}},
      {43, true, {.top_k = 1, .score = kSigmoid}},
  };
  for (const auto& c : cases) {
    std::vector<float> logits = RandomFloats(kRows * c.experts, 9, 1.5F);
    std::fill_n(logits.begin(), c.experts, 0.25F);  // Ties.
    const std::vector<float> bias = RandomFloats(c.biased ? c.experts : 0, 10, 0.5F);
    const std::vector<float> out = OnEveryDevice(
        [&](Device& device) { return RunRoute(device, logits, c.experts, bias, c.rule); });
    for (int row = 0; row < kRows; ++row) {
      const auto expected =
          ExactRoutes(std::span(logits).subspan(row * c.experts, c.experts), bias, c.rule);
      for (int rank = 0; rank < c.rule.top_k; ++rank) {
        ASSERT_EQ(out[row * c.rule.top_k + rank], expected[rank].first) << c.experts << " " << row;
        ASSERT_NEAR(out[(kRows + row) * c.rule.top_k + rank] / expected[rank].second, 1, 1e-6);
      }
    }
  }
  ExpectDigest(0x86adf307fda1bc14);
}

TEST_F(RowsTest, BadLogitsGiveValidRoutesAndNanWeights) {
  for (auto score : {RoutingRule::Score::kSoftmax, RoutingRule::Score::kSigmoid}) {
    for (float bad : {kNan, kInfinity, -kInfinity}) {
      const std::vector<float> out = OnEveryDevice([&](Device& device) {
        return RunRoute(device, {1, 2, 3, bad, -200, 200, -300, 200}, 4, {},
                        {.top_k = 2, .score = score});
      });
      EXPECT_TRUE(SameBits(out, std::vector<float>{0, 1, 1, 3, kNan, kNan, 0.5F, 0.5F}));
    }
  }
}

}  // namespace
}  // namespace shoal
