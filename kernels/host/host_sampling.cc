#include "kernels/host/host_sampling.h"

#include <algorithm>
#include <array>
#include <numeric>
#include <span>
#include <utility>

namespace shoal {
namespace {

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

class RowSampler {
 public:
  RowSampler(std::span<const float> logits, ShiftedExp exp, DeviceBytes workspace)
      : exp_(exp),
        logits_(logits),
        adjusted_(workspace.as<float>().data, logits.size()),
        weights_(workspace.as<float>().data + logits.size(), logits.size()),
        order_(workspace.as<int32_t>().data + 2 * logits.size(), logits.size()) {}

  int32_t Choose(const SamplingRule& rule, const TokenValue* listed);
  void Score(int alternatives, SampledRow& out);

 private:
  // The logits after bias, penalties and mask.
  std::span<const float> Adjust(const SamplingRule& rule, const TokenValue* listed);
  // Sets weights_ to exp((score - max) / temperature), and returns their sum in fixed point.
  uint64_t Weigh(std::span<const float> scores, float max, float temperature);
  // Puts the best `count` tokens first in order_.
  void SortBest(std::span<const float> scores, int count);

  ShiftedExp exp_;
  std::span<const float> logits_;
  std::span<float> adjusted_;
  std::span<float> weights_;
  std::span<int32_t> order_;
};

uint64_t RowSampler::Weigh(std::span<const float> scores, float max, float temperature) {
  exp_(scores.data(), scores.size(), max, temperature, weights_.data());
  uint64_t total = 0;
  for (const float weight : weights_) total += FixedPoint(weight);
  return total;
}

// Nearly every stretch of tokens has none that beats the worst of the best so far.
void RowSampler::SortBest(std::span<const float> scores, int count) {
  constexpr int kStretch = 128;
  const auto better = [&](int32_t a, int32_t b) {
    return scores[a] > scores[b] || (scores[a] == scores[b] && a < b);
  };
  const std::span best = order_.first(count);
  std::iota(best.begin(), best.end(), 0);
  std::ranges::make_heap(best, better);
  float worst = scores[best.front()];
  const int vocab = scores.size();
  for (int first = count; first < vocab; first += kStretch) {
    const int end = std::min(vocab, first + kStretch);
    if (MaxOf(scores.subspan(first, end - first)) <= worst) continue;
    for (int token = first; token < end; ++token) {
      if (scores[token] <= worst) continue;
      std::ranges::pop_heap(best, better);
      best.back() = token;
      std::ranges::push_heap(best, better);
      worst = scores[best.front()];
    }
  }
  std::ranges::sort(best, better);
}

void RowSampler::Score(int alternatives, SampledRow& out) {
  out.logit = logits_[out.token];
  out.largest = MaxOf(logits_);
  out.total = Weigh(logits_, out.largest, 1);
  if (alternatives > 0) SortBest(logits_, alternatives);
  for (int i = 0; i < alternatives; ++i) out.alternatives[i] = {order_[i], logits_[order_[i]]};
}

std::span<const float> RowSampler::Adjust(const SamplingRule& rule, const TokenValue* listed) {
  if (rule.biased + rule.seen + rule.masked == 0) return logits_;
  std::copy(logits_.begin(), logits_.end(), adjusted_.begin());
  for (const auto& [token, bias] : std::span(listed, rule.biased)) {
    adjusted_[token] = Biased(adjusted_[token], bias);
  }
  for (const auto& [token, count] : std::span(listed + rule.biased, rule.seen)) {
    adjusted_[token] = Penalized(adjusted_[token], count, rule);
  }
  if (!rule.masked) return adjusted_;
  const TokenValue* mask = listed + rule.biased + rule.seen;
  const int vocab = adjusted_.size();
  for (int first = 0; first < vocab; first += 32) {
    const std::span scores = adjusted_.subspan(first, std::min(32, vocab - first));
    if (mask[first / 32].token == 0) {
      std::ranges::fill(scores, -kInfinity);
    } else if (mask[first / 32].token != -1) {
      for (int i = 0; i < scores.size(); ++i) {
        if (!Allows(mask, first + i)) scores[i] = -kInfinity;
      }
    }
  }
  return adjusted_;
}

int32_t RowSampler::Choose(const SamplingRule& rule, const TokenValue* listed) {
  const std::span<const float> scores = Adjust(rule, listed);
  const int vocab = scores.size();
  const float max = MaxOf(scores);
  const auto best = [&] { return std::find(scores.begin(), scores.end(), max) - scores.begin(); };
  if (rule.temperature == 0) return best();

  uint64_t total = 0;
  const auto weight_of = [&](int rank) { return FixedPoint(weights_[order_[rank]]); };
  int candidates = vocab;
  int sorted = 0;
  if (rule.top_k > 0 && rule.top_k < vocab) {
    candidates = sorted = rule.top_k;
    SortBest(scores, candidates);
    for (int rank = 0; rank < candidates; ++rank) {
      exp_(&scores[order_[rank]], 1, max, rule.temperature, &weights_[order_[rank]]);
      total += weight_of(rank);
    }
  } else {
    total = Weigh(scores, max, rule.temperature);
  }
  if (rule.top_p < 1) {
    const double wanted = static_cast<double>(total) * rule.top_p;
    int kept = 0;
    total = 0;
    do {
      // The nucleus is usually tiny, so sort only as far as it turns out to reach.
      if (kept == sorted) {
        sorted = std::min(candidates, std::max(64, 16 * kept));
        SortBest(scores, sorted);
      }
      total += weight_of(kept++);
    } while (kept < candidates && static_cast<double>(total) < wanted);
    candidates = kept;
  }

  const auto token_at = [&](int rank) { return sorted > 0 ? order_[rank] : rank; };
  if (rule.min_p > 0) {
    for (int rank = 0; rank < candidates; ++rank) {
      float& weight = weights_[token_at(rank)];
      if (weight < rule.min_p) total -= FixedPoint(std::exchange(weight, 0));
    }
  }
  uint64_t draw = static_cast<unsigned __int128>(rule.random) * total >> 64;
  for (int rank = 0; rank < candidates; ++rank) {
    const uint64_t weight = FixedPoint(weights_[token_at(rank)]);
    if (draw < weight) return token_at(rank);
    draw -= weight;
  }
  return best();
}

// False if any product is not finite.
bool ScaleLogits(std::span<float> logits, float scale) {
  uint32_t overflow = 0;
  for (float& logit : logits) {
    logit *= scale;
    // An exponent of all ones, and no other, carries into the sign bit.
    overflow |= (BitsOf(logit) & kInfinityBits) + (1U << 23);
  }
  return overflow >> 31 == 0;
}

}  // namespace

void SampleOnHost(const SamplingBatch& batch, ShiftedExp exp, DeviceBytes workspace) {
  for (int row = 0; row < batch.logits.rows; ++row) {
    const std::span logits(batch.logits.at(row), batch.logits.cols);
    const SamplingRule& rule = batch.rules.data[row];
    SampledRow& out = batch.out.data[row];
    out.finite = ScaleLogits(logits, batch.scale);
    if (!out.finite) continue;
    RowSampler sampler(logits, exp, workspace);
    out.token =
        rule.target >= 0 ? rule.target : sampler.Choose(rule, batch.lists.data + rule.first_listed);
    if (rule.scored) sampler.Score(rule.alternatives, out);
  }
}

}  // namespace shoal
