#include <algorithm>
#include <cmath>
#include <vector>

#include "kernels/arithmetic.h"
#include "kernels/self_test/random_rows.h"
#include "tests/kernels/harness.h"
#include "tests/kernels/recurrence_cases.h"

namespace shoal {
namespace {

double Logistic(double x) { return 1 / (1 + std::exp(-x)); }

std::vector<double> Exact(ConvCase& c) {
  const View x = c.inputs();
  const int count = static_cast<int>(c.taps.size()) / x.cols;
  std::vector<double> out;
  int row = 0;
  for (const int length : c.lengths()) {
    for (int position = 0; position < length; ++position, ++row) {
      for (int col = 0; col < x.cols; ++col) {
        double sum = 0;
        for (int age = 0; age < count && age <= position; ++age)
          sum += double{c.taps[(col + 1) * count - 1 - age]} * x.at(row - age)[col];
        out.push_back(sum * Logistic(sum));
      }
    }
  }
  return out;
}

std::vector<double> Normalized(const float* x, int count) {
  double squares = 1e-6;
  for (int i = 0; i < count; ++i) squares += double{x[i]} * x[i];
  std::vector<double> unit(x, x + count);
  for (double& value : unit) value /= std::sqrt(squares);
  return unit;
}

std::vector<double> Exact(DeltaCase& c) {
  const auto [key_heads, heads, dims, cols, sharing, by_dim] = c.shape;
  const DeltaRuleBatch in = c.Split(c.inputs());
  std::vector<double> out;
  int row = 0;
  for (const int length : c.lengths()) {
    std::vector states(heads * cols, std::vector<double>(dims));
    for (const int end = row + length; row < end; ++row) {
      for (int head = 0; head < heads; ++head) {
        const int key_head =
            sharing == HeadSharing::kTiled ? head % key_heads : head * key_heads / heads;
        const std::vector<double> q = Normalized(in.queries.at(row, key_head), dims);
        const std::vector<double> k = Normalized(in.keys.at(row, key_head), dims);
        const double g = c.decay_scale[head] *
                         std::log1p(std::exp(double{in.decays.at(row)[head]} + c.decay_bias[head]));
        for (int col = 0; col < cols; ++col) {
          std::vector<double>& state = states[head * cols + col];
          double delta = in.values.at(row, head)[col];
          for (int i = 0; i < dims; ++i) delta -= (state[i] *= std::exp(g)) * k[i];
          delta *= Logistic(in.betas.at(row)[head]);
          double sum = 0;
          for (int i = 0; i < dims; ++i) sum += (state[i] += k[i] * delta) * q[i];
          out.push_back(sum / std::sqrt(dims));
        }
      }
    }
  }
  return out;
}

class RecurrenceTest : public DeviceTest {
 protected:
  template <typename Case>
  void ExpectExactOnAnySchedule(std::vector<Case> cases, double tolerance) {
    for (Case& c : cases) {
      SCOPED_TRACE(&c - cases.data());
      const std::vector<float> out =
          OnEveryDevice([&](Device& device) { return c.Run(device).value(); });
      const std::vector<double> expected = Exact(c);
      ASSERT_EQ(out.size(), 2 * expected.size());
      for (size_t i = 0; i < expected.size(); ++i) ASSERT_NEAR(out[i], expected[i], tolerance) << i;
      for (const auto& device : devices_) {
        for (uint32_t schedule = 1; schedule <= 8; ++schedule) {
          ASSERT_TRUE(SameBits(c.Run(*device, schedule).value(), out))
              << device->info().kernels << ", schedule " << schedule;
        }
      }
    }
  }

  // Spoils each input of one token of the second sequence in turn.
  void ExpectFaultsToStayInTheirSequence(RecurrentCase& c) {
    const int spoiled = c.lengths()[0] + 2;
    const int end = c.lengths()[0] + c.lengths()[1];
    const int cols = c.output_cols();
    const std::vector<float> clean = c.Run(*devices_[0]).value();
    for (int col = 0; col < c.inputs().cols; ++col) {
      float& input = c.inputs().at(spoiled)[col];
      const float before = input;
      for (const float odd : {kNan, kInfinity, -kInfinity}) {
        input = odd;
        const std::vector<float> out =
            OnEveryDevice([&](Device& device) { return c.Run(device, 1 + col).value(); });
        for (int row = 0; row < c.tokens(); ++row) {
          if (row >= spoiled && row < end) continue;
          ASSERT_TRUE(
              SameBits({&out[row * cols], size_t(cols)}, {&clean[row * cols], size_t(cols)}));
        }
        ASSERT_FALSE(std::all_of(&out[spoiled * cols], &out[(spoiled + 1) * cols],
                                 [](float value) { return std::isfinite(value); }))
            << odd << " in column " << col;
      }
      input = before;
    }
  }
};

TEST_F(RecurrenceTest, ConvolutionAgreesWithDoublesOnAnySchedule) {
  ExpectExactOnAnySchedule(ConvCases(), 3e-6);
  ExpectDigest(0x7d61bfaa86785a56);
}

TEST_F(RecurrenceTest, DeltaRuleAgreesWithDoublesOnAnySchedule) {
  ExpectExactOnAnySchedule(DeltaCases(), 5e-7);
  ExpectDigest(0x9c852c265bafab6c);
}

// It is also large enough for threads to share.
TEST_F(RecurrenceTest, RoundingDoesNotBuildUpOverALongSequence) {
  ExpectExactOnAnySchedule<DeltaCase>({{{1, 3, 16, 8}, {1500, 30}}}, 5e-7);
}

TEST_F(RecurrenceTest, FaultsReachTheirRowAndNoOtherSequence) {
  ConvCase convolution(5, 4, {4, 8, 4});
  ExpectFaultsToStayInTheirSequence(convolution);
  DeltaCase delta({1, 2, 3, 2}, {4, 8, 4});
  ExpectFaultsToStayInTheirSequence(delta);
}

TEST_F(RecurrenceTest, GateAgreesWithDoubles) {
  constexpr int kHeads = 3;
  for (const GateActivation activation : {GateActivation::kSigmoid, GateActivation::kSilu}) {
    for (const auto& [cols, gate_cols] :
         {std::pair(37, 37), std::pair(37, 1), std::pair(256, 256)}) {
      std::vector<float> x = RandomFloats(50 * kHeads * 2 * cols, 1, 4);
      x[cols] = kInfinity;
      x[3 * cols] = -kInfinity;
      x[5 * cols] = kNan;
      const std::vector<float> out =
          OnEveryDevice([&, cols = cols, gate_cols = gate_cols](Device& device) {
            return RunGate(device, x, kHeads, cols, gate_cols, activation).value();
          });
      for (size_t i = 0; i < x.size(); ++i) {
        if (i / cols % 2 == 1) {
          ASSERT_EQ(BitsOf(out[i]), BitsOf(x[i]));
          continue;
        }
        const double gate = x[cols + (gate_cols == 1 ? i - i % cols : i)];
        ASSERT_EQ(std::isnan(out[i]), !std::isfinite(gate)) << i;
        if (std::isnan(out[i])) continue;
        const double expected =
            x[i] * Logistic(gate) * (activation == GateActivation::kSilu ? gate : 1);
        ASSERT_NEAR(out[i], expected, 3e-7 * std::abs(expected)) << i;
      }
    }
  }
  ExpectDigest(0x4668c3f69e0656eb);
}

TEST(RecurrentState, SizesAreWholeCacheLines) {
  EXPECT_EQ(DeltaStateFloats({16, 32, 128, 128}), 32 * 128 * 128);
  EXPECT_EQ(DeltaStateFloats({1, 1, 3, 5}) % 16, 0);
  EXPECT_EQ(ConvStateFloats(8192, 4), 3 * 8192);
  EXPECT_EQ(ConvStateFloats(21, 2), 32);
}

}  // namespace
}  // namespace shoal
