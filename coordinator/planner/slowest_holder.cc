#include "coordinator/planner/slowest_holder.h"

#include <algorithm>
#include <tuple>

namespace shoal::planner {

void SlowestHolder::Reset(int top_k) {
  top_k_ = top_k;
  terms_.clear();
  holders_.clear();
}

void SlowestHolder::Add(const Share& share, const Pace& by_picks) {
  const double chance = std::min(0.9, top_k_ * share.load / share.count);
  double weight = 1;
  double most = 1;
  for (int picks = 1; picks <= std::min(top_k_, share.count); ++picks) {
    weight *= chance / (1 - chance) * (share.count - picks + 1) / picks;
    most = std::max(most, weight);
    if (picks > 2 && weight < 1e-4 * most) break;
    terms_.push_back({by_picks.At(picks), picks, static_cast<int>(holders_.size()), weight});
  }
  holders_.push_back({1});
}

double SlowestHolder::Expected(double at_least) {
  std::sort(terms_.begin(), terms_.end(), [](const Term& a, const Term& b) {
    return std::tie(a.seconds, a.picks, a.holder) < std::tie(b.seconds, b.picks, b.holder);
  });
  Polynomial product = {1};
  double sum = 0;
  for (const Term& term : terms_) {
    Polynomial& own = holders_[term.holder];
    Polynomial others;
    for (int i = 0; i + term.picks <= top_k_; ++i) {
      others[i] = product[i];
      for (int j = 1; j < term.picks && j <= i; ++j) others[i] -= own[j] * others[i - j];
    }
    for (int i = term.picks; i <= top_k_; ++i) product[i] += term.weight * others[i - term.picks];
    own[term.picks] = term.weight;
    sum += std::max(at_least, term.seconds) * term.weight * others[top_k_ - term.picks];
  }
  return product[top_k_] > 0 ? sum / product[top_k_] : terms_.back().seconds;
}

}  // namespace shoal::planner
