#ifndef SHOAL_COORDINATOR_PLANNER_SLOWEST_HOLDER_H_
#define SHOAL_COORDINATOR_PLANNER_SLOWEST_HOLDER_H_

#include <array>
#include <vector>

#include "coordinator/planner/predictor.h"

namespace shoal::planner {

// The expected time of the slowest holder, when a token picks top_k distinct experts. Each holder
// has a polynomial whose nth term weighs its getting n picks. Terms join in order of their time, so
// the product's top_k-th term weighs the routings that have finished so far.
class SlowestHolder {
 public:
  static constexpr int kMostPicks = 16;  // Past this, the division below loses its precision.

  void Reset(int top_k);
  void Add(const Share& share, const Pace& by_picks);
  double Expected(double at_least);

 private:
  using Polynomial = std::array<double, kMostPicks + 1>;
  struct Term {
    double seconds;
    int picks;
    int holder;
    double weight;
  };

  int top_k_ = 0;
  std::vector<Term> terms_;
  std::vector<Polynomial> holders_;
};

}  // namespace shoal::planner

#endif  // SHOAL_COORDINATOR_PLANNER_SLOWEST_HOLDER_H_
