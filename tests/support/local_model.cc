#include "tests/support/local_model.h"

#include "common/rounding.h"
#include "common/status_macros.h"
#include "kernels/api/open_device.h"
#include "tests/support/local_weights.h"
#include "tests/support/whole_model.h"
#include "worker/forward/forward_pass.h"

namespace shoal {

absl::StatusOr<std::vector<float>> ComputeLogits(const ModelSpec& spec,
                                                 std::span<const int32_t> tokens,
                                                 const LocalModelOptions& options) {
  SHOAL_ASSIGN_OR_RETURN(const std::unique_ptr<Device> device,
                         OpenDevice({.device = options.device, .threads = options.threads}));
  const int length = tokens.size();
  const int chunk = std::min(options.chunk, kMaxStepSequences);
  const RunShape shape{std::max(2, length), CeilDiv(length, kPageTokens), options.kv_type, chunk};
  SHOAL_RETURN_IF_ERROR(CheckRunShape(spec, shape));
  SHOAL_ASSIGN_OR_RETURN(const std::unique_ptr<WeightSource> source, OpenLocalWeights(spec));
  ModelRunner runner(spec, *source, *device);
  SHOAL_RETURN_IF_ERROR(runner.Apply(WholeLayers(spec, 0, spec.layers.size()), shape, nullptr));
  NoShards shards;
  ForwardPass pass(runner, runner.scratch().batches[0], shards);
  Sampler sampler(spec.vocab);
  cluster::StepResult result;

  std::vector<float> logits;
  for (int first = 0; first < length; first += chunk) {
    // Only a sampled row returns its logits, so each token is its own sequence on shared pages.
    pass.step().Clear();
    for (int position = first; position < std::min(length, first + chunk); ++position) {
      AddChunk(pass.step(), tokens, position, position + 1, 0, runner.pools())
          .mutable_sampling()
          ->set_logits(true);
    }
    SHOAL_RETURN_IF_ERROR(pass.Begin({}, NoneCancelled));
    while (!pass.finished()) SHOAL_RETURN_IF_ERROR(pass.Advance());
    SHOAL_RETURN_IF_ERROR(pass.Sample(sampler, result));
    for (const cluster::SequenceResult& sequence : result.sequences()) {
      if (sequence.not_finite()) return absl::InternalError("the logits are not finite");
      const auto& row = sequence.rows(0).logits();
      logits.insert(logits.end(), row.begin(), row.end());
    }
  }
  return logits;
}

}  // namespace shoal
