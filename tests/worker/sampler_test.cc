#include "worker/sampler.h"

#include <gmock/gmock.h>
#include <google/protobuf/text_format.h>

#include <cmath>
#include <limits>

#include "kernels/arithmetic.h"
#include "kernels/host_exp.h"

namespace shoal {
namespace {

using testing::DoubleNear;
using testing::ElementsAre;
using testing::FloatNear;
using testing::Pointwise;

cluster::Sampling Settings(const std::string& text) {
  cluster::Sampling sampling;
  sampling.set_temperature(1);
  sampling.set_top_p(1);
  sampling.set_repetition_penalty(1);
  EXPECT_TRUE(google::protobuf::TextFormat::MergeFromString(text, &sampling));
  return sampling;
}

cluster::RowResult SampleOnce(std::vector<float> logits, const cluster::Sampling& sampling,
                              int position, int alternatives = 0) {
  Sampler sampler(logits.size());
  EXPECT_TRUE(sampler.Load(logits, 1));
  cluster::RowResult result;
  sampler.Sample(sampling, position, alternatives, result);
  return result;
}

// Probabilities 0.1, 0.4, 0.2 and 0.3.
std::vector<float> Logits() { return {0, std::log(4.0F), std::log(2.0F), std::log(3.0F)}; }

TEST(Sampler, DrawsFromTheDistributionThatTheSettingsDescribe) {
  const std::vector<std::pair<std::string, std::vector<double>>> cases = {
      {"", {1, 4, 2, 3}},
      {"temperature: 0", {0, 1, 0, 0}},
      {"temperature: 0.5", {1, 16, 4, 9}},
      {"temperature: 1e-38", {0, 1, 0, 0}},
      {"top_k: 2", {0, 4, 0, 3}},
      {"top_k: 100", {1, 4, 2, 3}},
      {"top_p: 0.75", {0, 4, 2, 3}},
      {"top_p: 0", {0, 1, 0, 0}},
      {"top_k: 3 top_p: 0.75", {0, 4, 0, 3}},
      {"min_p: 0.6", {0, 4, 0, 3}},
      {"min_p: 1", {0, 1, 0, 0}},
      {"bias_tokens: [0, 1] bias_values: [1.6094379, -inf]", {5, 0, 2, 3}},
      {"bias_tokens: 2 bias_values: inf", {0, 0, 1, 0}},
      {"seen_tokens: 1 seen_counts: 0 repetition_penalty: 2 presence_penalty: 9", {1, 2, 2, 3}},
      {"bias_tokens: 0 bias_values: -0.6931472 seen_tokens: 0 seen_counts: 0 repetition_penalty: 2",
       {0.25, 4, 2, 3}},
      {"seen_tokens: 1 seen_counts: 5 presence_penalty: 0.6931472", {1, 2, 2, 3}},
      {"seen_tokens: 1 seen_counts: 2 frequency_penalty: 0.6931472", {1, 1, 2, 3}}};
  constexpr int kDraws = 20000;
  for (auto [settings, expected] : cases) {
    const double total = expected[0] + expected[1] + expected[2] + expected[3];
    for (double& share : expected) share /= total;
    const cluster::Sampling sampling = Settings(settings);
    std::vector<double> seen(4);
    for (int position = 0; position < kDraws; ++position) {
      const int token = SampleOnce(Logits(), sampling, position).token();
      ASSERT_GT(expected.at(token), 0) << settings;
      seen[token] += 1.0 / kDraws;
    }
    // Four standard deviations.
    EXPECT_THAT(seen, Pointwise(DoubleNear(0.014), expected)) << settings;
  }
}

TEST(Sampler, FindsANucleusOfThousandsOfTokens) {
  std::vector<float> logits(5000);
  for (size_t i = 0; i < logits.size(); ++i) logits[i] = i * 1e-7F;
  int lowest = 5000;
  for (int position = 0; position < 300; ++position) {
    lowest = std::min(lowest, SampleOnce(logits, Settings("top_p: 0.5"), position).token());
  }
  EXPECT_GE(lowest, 2500);
  EXPECT_LT(lowest, 2600);
}

TEST(Sampler, TheSeedAndThePositionAloneDecideTheDraw) {
  const std::vector<float> flat(50000);
  const int token = SampleOnce(flat, Settings("seed: 1"), 5).token();
  EXPECT_EQ(SampleOnce(flat, Settings("seed: 1"), 5).token(), token);
  EXPECT_NE(SampleOnce(flat, Settings("seed: 2"), 5).token(), token);
  EXPECT_NE(SampleOnce(flat, Settings("seed: 1"), 6).token(), token);
}

TEST(Sampler, LogprobsAreTheModelsOwn) {
  const cluster::RowResult result = SampleOnce(
      Logits(), Settings("temperature: 0.1 bias_tokens: 0 bias_values: 50 logprob: true"), 0, 2);
  EXPECT_EQ(result.token(), 0);
  EXPECT_NEAR(result.logprob(), std::log(0.1), 1e-6);
  EXPECT_THAT(result.alternative_tokens(), ElementsAre(1, 3));
  EXPECT_THAT(result.alternative_logprobs(),
              ElementsAre(FloatNear(std::log(0.4F), 1e-6), FloatNear(std::log(0.3F), 1e-6)));
}

TEST(Sampler, ItsExpIsTheOneThatEveryDeviceUses) {
  std::vector<float> scores(10007);
  for (size_t i = 0; i < scores.size(); ++i) scores[i] = 3 - i * 0.0113F;
  std::vector<float> weights(scores.size());
  FastestShiftedExp()(scores.data(), scores.size(), 3, 0.7F, weights.data());
  for (size_t i = 0; i < scores.size(); ++i) ASSERT_EQ(weights[i], Exp((scores[i] - 3) / 0.7F));
}

TEST(Sampler, RefusesLogitsThatAreNotFinite) {
  for (const float bad : {std::nanf(""), std::numeric_limits<float>::infinity()}) {
    for (int place = 0; place < 37; ++place) {
      std::vector<float> logits(37);
      logits[place] = bad;
      EXPECT_FALSE(Sampler(37).Load(logits, 1));
    }
  }
}

}  // namespace
}  // namespace shoal
