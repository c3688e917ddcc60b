#ifndef SHOAL_BENCH_LOCAL_RUN_H_
#define SHOAL_BENCH_LOCAL_RUN_H_

#include <memory>
#include <random>
#include <vector>

#include "absl/status/statusor.h"
#include "worker/forward/forward_pass.h"

namespace shoal {

// One request on a whole model, with the workers' own forward pass and sampler, and no cluster.
class LocalRun {
 public:
  // All must outlive this. The KV starts with random values, so a run can begin at any depth.
  static absl::StatusOr<std::unique_ptr<LocalRun>> Start(const ModelSpec& spec,
                                                         WeightSource& source, Device& device,
                                                         const RunShape& shape);

  // Runs `rows` random tokens from position `first`, each with its logits, as drafts have.
  absl::Status Step(int first, int rows);

 private:
  LocalRun(const ModelSpec& spec, WeightSource& source, Device& device)
      : runner_(spec, source, device), sampler_(spec.vocab) {}

  ModelRunner runner_;
  NoShards shards_;
  std::unique_ptr<ForwardPass> pass_;
  Sampler sampler_;
  std::vector<int32_t> tokens_;
  std::minstd_rand random_;
};

}  // namespace shoal

#endif  // SHOAL_BENCH_LOCAL_RUN_H_
