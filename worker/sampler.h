#ifndef SHOAL_WORKER_SAMPLER_H_
#define SHOAL_WORKER_SAMPLER_H_

#include <cstdint>
#include <span>
#include <vector>

#include "absl/status/status.h"
#include "kernels/sampling.h"
#include "shoal/cluster/step.pb.h"
#include "worker/scratch.h"

namespace shoal {

// Turns rows of logits into tokens and log-probabilities. A row's result depends only on its
// logits, the settings and the position.
class Sampler {
 public:
  explicit Sampler(int vocab);

  // For logits on a device, a tile of rows at a time. These allocate nothing.

  // Adds one of the sequence's output rows to the tile. False if the tile is full.
  bool Add(const cluster::SequenceStep& sequence, int output, cluster::SequenceResult& result);
  int rows() const { return rules_.size(); }
  // Waits for the device, adds each row to its result, and empties the tile. `logits` are unscaled,
  // and cross to the host only if they are asked for.
  absl::Status Finish(Device& device, Scratch& scratch, View logits, float scale);

  // For one row of logits on the host.

  // Scales `logits` in place, and uses them until the next Load. False if any is not finite.
  bool Load(std::span<float> logits, float scale);
  // Reports the model's own log-probability of `token`, and of the likeliest `alternatives`.
  void Score(int32_t token, int alternatives, cluster::RowResult& result);
  // Chooses the token at `position`.
  void Sample(const cluster::Sampling& sampling, int position, int alternatives,
              cluster::RowResult& result);

 private:
  struct Destination {
    cluster::SequenceResult* result;
    bool wants_logits;
  };

  SamplingRule RuleForTarget(int32_t token, int alternatives) const;
  // Appends to lists_.
  SamplingRule RuleFor(const cluster::Sampling& sampling, int position, int alternatives);
  absl::Status RunTile(Device& device, Scratch& scratch, View logits, float scale);
  void RunLoaded(const SamplingRule& rule, cluster::RowResult& result);

  int vocab_;
  std::vector<SamplingRule> rules_;
  std::vector<TokenValue> lists_;
  std::vector<Destination> destinations_;
  std::span<float> loaded_;
};

}  // namespace shoal

#endif  // SHOAL_WORKER_SAMPLER_H_
