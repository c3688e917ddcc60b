#include "coordinator/planner.h"

#include <algorithm>
#include <limits>

#include "absl/strings/str_format.h"
#include "common/size.h"
#include "common/status_macros.h"

namespace shoal {
namespace {

// Share 0 is the stage's owner's.
Slice SliceOf(const ModelSpec& spec, int first, int end, int share, int shares) {
  Slice slice = share == 0 ? Slice{first, end} : Slice{};
  for (int layer = first; layer < end; ++layer) {
    const MoeSpec* moe = spec.layers[layer].moe();
    for (int expert = share; moe != nullptr && expert < moe->experts.size(); expert += shares) {
      slice.experts[layer].push_back(expert);
    }
  }
  return slice;
}

// How full a stage's fullest worker would be, for any run of layers, in constant time.
class Fullness {
 public:
  Fullness(const ModelSpec& spec, const RunShape& shape, int shares,
           std::span<const WorkerBudget> workers)
      : shares_(shares), workers_(workers), before_(shares, {0}) {
    int threads = 1;
    for (const WorkerBudget& worker : workers) threads = std::max(threads, worker.threads);
    for (int share = 0; share < shares; ++share) {
      scratch_.push_back(
          FootprintOf(spec, SliceOf(spec, 0, spec.layers.size(), share, shares), shape, threads)
              .scratch);
      for (int layer = 0; layer < spec.layers.size(); ++layer) {
        const Footprint one =
            FootprintOf(spec, SliceOf(spec, layer, layer + 1, share, shares), shape, threads);
        before_[share].push_back(before_[share].back() + one.weights + one.kv);
      }
    }
  }

  double Of(int stage, int first, int end) const {
    double fullest = 0;
    for (int share = 0; share < shares_; ++share) {
      const double bytes = before_[share][end] - before_[share][first] + scratch_[share];
      const double memory = workers_[stage * shares_ + share].memory_bytes;
      fullest = std::max(fullest, bytes / std::max(1.0, memory));
    }
    return fullest;
  }

 private:
  int shares_;
  std::span<const WorkerBudget> workers_;
  std::vector<std::vector<uint64_t>> before_;  // By share, then layer: the bytes of earlier layers.
  std::vector<uint64_t> scratch_;
};

// Stage s has layers [boundaries[s], boundaries[s + 1]).
std::vector<int> Boundaries(const Fullness& fullness, int stages, int layers) {
  struct Best {
    double fullness = std::numeric_limits<double>::infinity();
    int last_boundary = 0;
  };
  // best[s][end]: the best way to put layers [0, end) on the first s stages.
  std::vector best(stages + 1, std::vector<Best>(layers + 1));
  best[0][0].fullness = 0;
  for (int stage = 0; stage < stages; ++stage) {
    for (int end = stage + 1; end <= layers; ++end) {
      for (int first = stage; first < end; ++first) {
        const double worst = std::max(best[stage][first].fullness, fullness.Of(stage, first, end));
        if (worst < best[stage + 1][end].fullness) best[stage + 1][end] = {worst, first};
      }
    }
  }
  std::vector<int> boundaries(stages + 1, layers);
  for (int stage = stages; stage > 0; --stage) {
    boundaries[stage - 1] = best[stage][boundaries[stage]].last_boundary;
  }
  return boundaries;
}

}  // namespace

absl::Status CheckSplit(const ModelSpec& spec, const Split& split) {
  if (split.stages < 1 || split.stages > spec.layers.size()) {
    return absl::InvalidArgumentError(
        absl::StrFormat("--stages is %d, but must be from 1 to this model's %d layers",
                        split.stages, spec.layers.size()));
  }
  const int experts = spec.first_moe() ? spec.first_moe()->experts.size() : 0;
  if (split.shards > 1 && experts == 0) {
    return absl::InvalidArgumentError(
        "--expert-shards needs a mixture of experts, and this model is dense; use --stages");
  }
  if (split.shards < 1 || split.shards > std::max(1, experts)) {
    return absl::InvalidArgumentError(
        absl::StrFormat("--expert-shards is %d, but must be from 1 to this model's %d experts",
                        split.shards, experts));
  }
  return absl::OkStatus();
}

absl::StatusOr<std::vector<Slice>> PlanSlices(const ModelSpec& spec, const RunShape& shape,
                                              const Split& split,
                                              std::span<const WorkerBudget> workers) {
  SHOAL_RETURN_IF_ERROR(CheckSplit(spec, split));
  if (workers.size() < split.workers()) return absl::FailedPreconditionError("too few workers");
  const std::vector<int> boundaries =
      Boundaries(Fullness(spec, shape, split.shards, workers), split.stages, spec.layers.size());
  std::vector<Slice> slices;
  for (const WorkerBudget& worker : workers.first(split.workers())) {
    const int stage = slices.size() / split.shards;
    slices.push_back(SliceOf(spec, boundaries[stage], boundaries[stage + 1],
                             slices.size() % split.shards, split.shards));
    const Footprint needed = FootprintOf(spec, slices.back(), shape, worker.threads);
    if (needed.total() > worker.memory_bytes) {
      return absl::ResourceExhaustedError(absl::StrFormat(
          "the model does not fit: %s would need %s (weights %s, KV %s, scratch %s) but has %s; "
          "add workers or memory, or lower --context and --kv-tokens",
          worker.name, FormatSize(needed.total()), FormatSize(needed.weights),
          FormatSize(needed.kv), FormatSize(needed.scratch), FormatSize(worker.memory_bytes)));
    }
  }
  return slices;
}

}  // namespace shoal
