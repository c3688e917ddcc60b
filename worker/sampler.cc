#include "worker/sampler.h"

#include <xxhash.h>

#include <algorithm>
#include <array>
#include <limits>
#include <numeric>

#include "common/portable_math.h"
#include "kernels/arithmetic.h"

namespace shoal {
namespace {

// Weights are added up as integers, so that a sum is exact in any order and on any device.
constexpr float kUnitWeight = 0x1p40F;

uint64_t FixedPoint(float weight) { return static_cast<int64_t>(weight * kUnitWeight); }

float MaxOf(std::span<const float> values) {
  std::array<float, 16> stripes;  // Independent, so that the loop is vectorized.
  stripes.fill(values[0]);
  for (; values.size() >= stripes.size(); values = values.subspan(stripes.size())) {
    for (size_t i = 0; i < stripes.size(); ++i) stripes[i] = std::max(stripes[i], values[i]);
  }
  for (const float value : values) stripes[0] = std::max(stripes[0], value);
  return *std::max_element(stripes.begin(), stripes.end());
}

// A counter-based draw from [0, limit): it needs no state, so any worker can make it again.
uint64_t Draw(uint64_t seed, int64_t position, uint64_t limit) {
  const uint64_t bits = XXH64(&position, sizeof(position), seed);
  return static_cast<uint64_t>(static_cast<unsigned __int128>(bits) * limit >> 64);
}

}  // namespace

bool Sampler::Load(std::span<float> logits, float scale) {
  logits_ = logits;
  uint32_t overflow = 0;
  for (float& logit : logits) {
    logit *= scale;
    // An exponent of all ones, and no other, carries into the sign bit.
    overflow |= (BitsOf(logit) & kInfinityBits) + (1U << 23);
  }
  return overflow >> 31 == 0;
}

uint64_t Sampler::Weigh(std::span<const float> scores, float max, float temperature) {
  exp_(scores.data(), scores.size(), max, temperature, weights_.data());
  uint64_t total = 0;
  for (const float weight : weights_) total += FixedPoint(weight);
  return total;
}

void Sampler::SortBest(std::span<const float> scores, int sorted, int count) {
  if (sorted == 0) std::iota(order_.begin(), order_.end(), 0);
  std::partial_sort(order_.begin() + sorted, order_.begin() + count, order_.end(),
                    [&](int32_t a, int32_t b) {
                      return scores[a] > scores[b] || (scores[a] == scores[b] && a < b);
                    });
}

void Sampler::Score(int32_t token, int alternatives, cluster::RowResult& result) {
  const float max = MaxOf(logits_);
  const double log_total = max + portable::Log(Weigh(logits_, max, 1) / double{kUnitWeight});
  result.set_token(token);
  result.set_logprob(static_cast<float>(logits_[token] - log_total));
  alternatives = std::min<int>(alternatives, logits_.size());
  if (alternatives > 0) SortBest(logits_, 0, alternatives);
  for (const int32_t other : std::span(order_).first(alternatives)) {
    result.add_alternative_tokens(other);
    result.add_alternative_logprobs(static_cast<float>(logits_[other] - log_total));
  }
}

void Sampler::Sample(const cluster::Sampling& sampling, int position, int alternatives,
                     cluster::RowResult& result) {
  const int32_t token = Choose(sampling, position);
  result.set_token(token);
  if (sampling.logprob()) Score(token, alternatives, result);
  if (sampling.logits()) result.mutable_logits()->Add(logits_.begin(), logits_.end());
}

std::span<const float> Sampler::Adjust(const cluster::Sampling& sampling) {
  if (sampling.bias_tokens().empty() && sampling.seen_tokens().empty()) return logits_;
  std::copy(logits_.begin(), logits_.end(), adjusted_.begin());
  // An extreme setting must not turn a score into an infinity, and a difference of two into NaN.
  const auto set = [&](int32_t token, double score) {
    constexpr double kLimit = std::numeric_limits<float>::max();
    adjusted_[token] = static_cast<float>(std::clamp(score, -kLimit, kLimit));
  };
  for (int i = 0; i < sampling.bias_tokens_size(); ++i) {
    const int32_t token = sampling.bias_tokens(i);
    set(token, double{adjusted_[token]} + sampling.bias_values(i));
  }
  for (int i = 0; i < sampling.seen_tokens_size(); ++i) {
    double score = adjusted_[sampling.seen_tokens(i)];
    score =
        score > 0 ? score / sampling.repetition_penalty() : score * sampling.repetition_penalty();
    if (const double count = sampling.seen_counts(i); count > 0) {
      score -= sampling.presence_penalty() + count * sampling.frequency_penalty();
    }
    set(sampling.seen_tokens(i), score);
  }
  return adjusted_;
}

int32_t Sampler::Choose(const cluster::Sampling& sampling, int position) {
  const std::span<const float> scores = Adjust(sampling);
  const int vocab = scores.size();
  const float max = MaxOf(scores);
  const auto best = [&] { return std::find(scores.begin(), scores.end(), max) - scores.begin(); };
  if (sampling.temperature() == 0) return best();

  uint64_t total = Weigh(scores, max, sampling.temperature());
  const auto weight_of = [&](int rank) { return FixedPoint(weights_[order_[rank]]); };
  int candidates = vocab;
  int sorted = 0;
  if (sampling.top_k() > 0 && sampling.top_k() < vocab) {
    candidates = sorted = sampling.top_k();
    SortBest(scores, 0, candidates);
    total = 0;
    for (int rank = 0; rank < candidates; ++rank) total += weight_of(rank);
  }
  if (sampling.top_p() < 1) {
    const double wanted = static_cast<double>(total) * sampling.top_p();
    int kept = 0;
    total = 0;
    do {
      // The nucleus is usually tiny, so sort only as far as it turns out to reach.
      if (kept == sorted) {
        sorted = std::min(candidates, std::max(64, 16 * kept));
        SortBest(scores, kept, sorted);
      }
      total += weight_of(kept++);
    } while (kept < candidates && static_cast<double>(total) < wanted);
    candidates = kept;
  }

  const auto token_at = [&](int rank) { return sorted > 0 ? order_[rank] : rank; };
  if (sampling.min_p() > 0) {
    for (int rank = 0; rank < candidates; ++rank) {
      float& weight = weights_[token_at(rank)];
      if (weight < sampling.min_p()) total -= FixedPoint(std::exchange(weight, 0));
    }
  }
  uint64_t draw = Draw(sampling.seed(), position, total);
  for (int rank = 0; rank < candidates; ++rank) {
    const uint64_t weight = FixedPoint(weights_[token_at(rank)]);
    if (draw < weight) return token_at(rank);
    draw -= weight;
  }
  return best();
}

}  // namespace shoal
