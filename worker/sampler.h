#ifndef SHOAL_WORKER_SAMPLER_H_
#define SHOAL_WORKER_SAMPLER_H_

#include <cstdint>
#include <span>
#include <vector>

#include "kernels/host_exp.h"
#include "shoal/cluster/step.pb.h"

namespace shoal {

// Turns a row of logits into a token and log-probabilities. The result depends only on the logits,
// the settings and the position. It allocates nothing once built.
class Sampler {
 public:
  explicit Sampler(int vocab) : adjusted_(vocab), weights_(vocab), order_(vocab) {}

  // Scales `logits` in place, and uses them until the next Load. False if any is not finite.
  bool Load(std::span<float> logits, float scale);

  // Reports the model's own log-probability of `token`, and of the likeliest `alternatives`.
  void Score(int32_t token, int alternatives, cluster::RowResult& result);

  // Chooses the token at `position`.
  void Sample(const cluster::Sampling& sampling, int position, int alternatives,
              cluster::RowResult& result);

 private:
  // The logits after bias and penalties.
  std::span<const float> Adjust(const cluster::Sampling& sampling);
  int32_t Choose(const cluster::Sampling& sampling, int position);
  // Sets weights_ to exp((score - max) / temperature), and returns their sum in fixed point.
  uint64_t Weigh(std::span<const float> scores, float max, float temperature);
  // Puts the best `count` tokens first in order_, given that the best `sorted` are there.
  void SortBest(std::span<const float> scores, int sorted, int count);

  ShiftedExp exp_ = FastestShiftedExp();
  std::span<float> logits_;
  std::vector<float> adjusted_;
  std::vector<float> weights_;
  std::vector<int32_t> order_;
};

}  // namespace shoal

#endif  // SHOAL_WORKER_SAMPLER_H_
