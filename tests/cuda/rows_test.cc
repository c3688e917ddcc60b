#include <cmath>
#include <random>
#include <vector>

#include "kernels/arithmetic.h"
#include "kernels/self_test/random_rows.h"
#include "tests/cuda/row_checks.h"

namespace shoal {
namespace {

constexpr int kRows = 3;
constexpr int kWidths[] = {1, 2, 31, 82, 128, 1030, 16500};

// Random heads with gaps between them, which must stay as they are.
struct Heads {
  Heads(Bench& bench, int heads, int cols, uint64_t seed, float odd_value = 1) {
    std::vector<float> values = RandomFloats(kRows * heads * (cols + 3), seed);
    values[2 * heads * (cols + 3) - 1] = odd_value;  // At the end of the middle row.
    all = bench.Put(values);
    view = View::Dense(all.data, kRows, heads, cols + 3).Cols(3, cols);
  }

  DeviceSpan<float> all;
  View view;
};

void Norm(Bench& bench, int cols) {
  const auto weight = bench.Put(RandomFloats(cols, 1));
  const Heads x(bench, 2, cols, 2, kInfinity);
  const Heads sum(bench, 2, cols, 3);
  const Heads out(bench, 2, cols, 4);
  bench.device.RmsNorm(sum.view, weight, 1e-5F, out.view);
  bench.device.RmsNorm(out.view, weight, 0.5F, out.view);
  bench.device.AddAndNorm(x.view, 0.22F, sum.view, weight, 1e-6F, x.view);
  for (const Heads& heads : {x, sum, out}) bench.Keep(heads.all);
}

void NormAndRope(Bench& bench, int dims, RopePairing pairing) {
  const int rotated = dims / 4 * 2;
  const auto angles = bench.Put(RandomFloats(kRows * rotated, 1));
  const auto weight = bench.Put(RandomFloats(dims, 2));
  const Heads queries(bench, 5, dims, 3);
  const Heads keys(bench, 2, dims, 4, kNan);
  const View first = queries.view.Cols(0, rotated);
  const View last = keys.view.Cols(dims - rotated, rotated);
  bench.device.NormAndRope({queries.view, weight, first}, {keys.view, weight, last}, 1e-6F, angles,
                           pairing);
  const auto by_head = bench.Put(RandomFloats(2 * (dims - rotated), 5));
  bench.device.NormAndRope({{}, {}, first}, {keys.view.Cols(0, dims - rotated), by_head, last},
                           0.1F, angles, pairing);
  bench.device.Rope(queries.view.Cols(1, rotated), angles, pairing);
  bench.Keep(queries.all);
  bench.Keep(keys.all);
}

void Flag(Bench& bench, int cols) {
  for (const float odd : {kNan, -kInfinity, 3e38F}) {
    const auto flags = bench.Blank<int32_t>(kRows);
    bench.device.FlagNotFinite(Heads(bench, 2, cols, 1, odd).view, flags);
    bench.Keep(flags);
  }
}

void Route(Bench& bench, uint64_t seed) {
  std::mt19937 random(seed);
  constexpr int kGroups[] = {8, 1, 3, 40};
  RoutingRule rule;
  rule.groups = kGroups[seed % 4];
  rule.groups_used = 1 + random() % rule.groups;
  const int size = 1 + random() % (300 / rule.groups);
  const int experts = rule.groups * size;
  rule.top_k = 1 + random() % std::min(rule.groups_used * size, seed % 5 == 4 ? 40 : 8);
  rule.score = static_cast<RoutingRule::Score>(random() % 2);
  rule.group_score = static_cast<RoutingRule::GroupScore>(random() % 2);
  rule.normalize = random() % 2;
  rule.scale = 2.5F;

  // Ordinary logits, then few distinct ones, equal ones, saturated ones, and a bad one.
  std::vector<float> logits = RandomFloats(5 * experts, seed, 2);
  for (int i = 0; i < experts; ++i) {
    logits[experts + i] = std::round(logits[i]);
    logits[2 * experts + i] = 0;
    logits[3 * experts + i] *= 100;
  }
  logits[4 * experts + random() % experts] = seed % 2 ? kNan : -kInfinity;
  const auto bias = bench.Put(RandomFloats(random() % 2 ? experts : 0, seed + 1, 0.3F));
  const auto routes = bench.Blank<int32_t>(5 * rule.top_k);
  const auto weights = bench.Blank<float>(routes.size);
  const auto counts = bench.Put(std::vector<uint64_t>(experts, 0xffffffff));
  bench.device.Route(View::Dense(bench.Put(logits).data, 5, 1, experts), bias, rule, routes,
                     weights);
  bench.device.CountRoutes(routes, weights, counts);
  bench.Keep(routes);
  bench.Keep(weights);
  bench.Keep(counts);
}

class CudaRows : public testing::Test {
 protected:
  template <typename Run>
  void ForEachWidth(Run run) {
    for (const int cols : kWidths) {
      EXPECT_TRUE(MatchesReference(*card_, [&](Bench& bench) { run(bench, cols); })) << cols;
    }
  }

  std::unique_ptr<Device> card_ = OpenCard();
};

TEST_F(CudaRows, Norms) { ForEachWidth(Norm); }

TEST_F(CudaRows, FlagsWhatIsNotFinite) { ForEachWidth(Flag); }

TEST_F(CudaRows, NormAndRope) {
  for (const int dims : {4, 30, 128, 577}) {
    for (const RopePairing pairing : {RopePairing::kAdjacent, RopePairing::kHalves}) {
      EXPECT_TRUE(MatchesReference(*card_, [&](Bench& bench) {
        NormAndRope(bench, dims, pairing);
      })) << dims;
    }
  }
}

TEST_F(CudaRows, AddsCopiesAndCombines) {
  ForEachWidth([](Bench& bench, int cols) {
    const Heads x(bench, 2, cols, 1);
    const Heads sum(bench, 2, cols, 2);
    bench.device.AddScaled(x.view, 0.3F, sum.view);
    bench.device.Copy(sum.view.Rows(0, 2), x.view.Rows(1, 2));
    bench.device.Copy(sum.view.Rows(0, 0), x.view.Rows(0, 0));

    const int top_k = 1 + cols % 11;
    std::vector<uint16_t> outputs;
    for (const float value : RandomFloats(kRows * top_k * cols, 3)) {
      outputs.push_back(FloatToBf16(value));
    }
    const Heads mixed(bench, 1, cols, 4);
    bench.device.Combine(bench.Put(outputs), bench.Put(RandomFloats(kRows * top_k, 5)), top_k,
                         0.22F, mixed.view);
    for (const Heads& heads : {x, sum, mixed}) bench.Keep(heads.all);
  });
}

TEST_F(CudaRows, CopiesRowsOfAnyAlignment) {
  ForEachWidth([](Bench& bench, int bytes) {
    const auto from = bench.Put(RandomFloats(bytes + 1, 1)).as<const std::byte>();
    const DeviceSpan<const int32_t> order = bench.Put(std::vector<int32_t>{3, 0, 2});
    for (int variant = 0; variant < 8; ++variant) {
      const auto to = bench.Blank<std::byte>(4 * bytes);
      bench.device.CopyRows(from.data + variant / 4, order.first(variant & 1 ? 3 : 0), to.data,
                            order.first(variant & 2 ? 3 : 0), 3, bytes);
      bench.Keep(to);
    }
  });
}

TEST_F(CudaRows, Checksums) {
  EXPECT_TRUE(MatchesReference(*card_, [](Bench& bench) {
    const auto bytes = bench.Put(RandomFloats(1 << 21, 1)).as<const std::byte>();
    const auto sum = bench.Put(std::vector<uint64_t>{7});
    for (const size_t size : {0, 3, 8, 1021, 50000, 1 << 23}) {
      bench.device.Checksum(bytes.first(size), size << 20, sum.data);
      bench.Keep(sum);
    }
  }));
}

TEST_F(CudaRows, RoutesByAnyRule) {
  for (uint64_t seed = 0; seed < 200; ++seed) {
    ASSERT_TRUE(MatchesReference(*card_, [&](Bench& bench) { Route(bench, seed); })) << seed;
  }
}

}  // namespace

testing::AssertionResult SomeRowsMatch(Device& card) {
  return MatchesReference(card, [](Bench& bench) {
    for (const int cols : {31, 1000, 1030, 1100, 1200}) Flag(bench, cols);
    Norm(bench, 1030);
    NormAndRope(bench, 128, RopePairing::kAdjacent);
    for (uint64_t seed = 0; seed < 8; ++seed) Route(bench, seed);
  });
}

}  // namespace shoal
