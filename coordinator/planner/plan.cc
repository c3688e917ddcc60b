#include "coordinator/planner/plan.h"

#include <algorithm>
#include <limits>

#include "absl/functional/function_ref.h"
#include "absl/strings/str_format.h"
#include "absl/strings/str_join.h"
#include "common/size.h"
#include "common/status_macros.h"
#include "coordinator/planner/rebalance.h"
#include "coordinator/planner/search.h"
#include "coordinator/planner/tuning.h"

namespace shoal {
namespace {

using planner::Assessment;
using planner::Dealer;
using planner::Found;
using planner::Problem;

constexpr int kUsualContext = 8192;
// With less than this, a model is said not to fit, or goes to disk if it may.
constexpr int kLeastDefaultContext = 1024;
constexpr std::array kStepRows = {512, 256, 128, 64, 32};
constexpr int kPooledContexts = 4;
constexpr int kPooledTokens = 65536;
constexpr int kMostPooledTokens = 1 << 25;
constexpr double kAnyCost = std::numeric_limits<double>::infinity();

int PagesFor(int64_t tokens) { return CeilDiv<int64_t>(tokens, kPageTokens); }

int LargestContext(const ModelSpec& spec, const PlanRequest& request) {
  if (!request.kv_tokens) return spec.max_context;
  return std::clamp<int64_t>(int64_t{PagesFor(*request.kv_tokens)} * kPageTokens, 2,
                             spec.max_context);
}

RunShape ShapeOf(const PlanRequest& request, int context, int step_rows) {
  return {context, PagesFor(request.kv_tokens.value_or(context)), request.kv_type,
          request.step_rows.value_or(step_rows)};
}

int FirstContext(const ModelSpec& spec, const PlanRequest& request) {
  return request.context.value_or(std::min(kUsualContext, LargestContext(spec, request)));
}

// The largest multiple of 1,024 between `good` and `bad` that passes, or else `good`.
int LargestPassing(int good, int64_t bad, absl::FunctionRef<bool(int)> passes) {
  constexpr int kGrain = 1024;
  for (int low = good / kGrain, high = CeilDiv<int64_t>(bad, kGrain); high - low > 1;) {
    const int middle = (low + high) / 2;
    if (passes(middle * kGrain)) {
      low = middle;
      good = middle * kGrain;
    } else {
      high = middle;
    }
  }
  return good;
}

// Gives devices whose speeds differ only by noise the same speed.
Rig WithoutNoise(const ModelSpec& spec, Rig rig, const PlanRequest& request) {
  if (!request.split && request.counts.empty()) return rig;
  const double noise = request.split ? tuning::kNoiseUnderSplit : tuning::kNoiseUnderCounts;
  const Problem problem(spec, rig, request);
  std::multimap<std::pair<bool, double>, int> ranked;
  for (int device = 0; device < problem.devices(); ++device) {
    ranked.emplace(std::pair(problem.is_gpu(device), problem.token_seconds[device]), device);
  }
  for (auto first = ranked.begin(); first != ranked.end();) {
    const auto end = ranked.upper_bound({first->first.first, first->first.second * noise});
    const DeviceSpeed median =
        rig.devices[std::next(first, std::distance(first, end) / 2)->second].speed;
    for (; first != end; ++first) rig.devices[first->second].speed = median;
  }
  return rig;
}

struct Solution {
  RunShape shape;
  Found found;
};

// Chooses what the request leaves open of the RunShape, with a layout for it.
class ShapeChooser {
 public:
  explicit ShapeChooser(const Problem& problem) : problem_(problem), request_(problem.request) {}

  bool Fits(int context, int step_rows) const {
    return Solve(ShapeOf(request_, context, step_rows), kAnyCost).has_value();
  }

  // The largest context under `context` that fits, if any does.
  std::optional<int> SmallerContext(int context, int least) const {
    if (context <= least || !Fits(least, kStepRows.back())) return std::nullopt;
    return LargestPassing(least, context, [&](int c) { return Fits(c, kStepRows.back()); });
  }

  std::optional<Solution> Choose(std::vector<std::string>& notes) const {
    const int wanted = FirstContext(problem_.spec, request_);
    std::optional<Solution> solution = WithMostRows(wanted);
    if (!solution && !request_.context) {
      const std::optional<int> context = SmallerContext(wanted, kLeastDefaultContext);
      if (context) solution = WithMostRows(*context);
    }
    if (!solution) return std::nullopt;
    const bool throughput = request_.objective == Objective::kThroughput;
    if (!request_.kv_tokens && throughput) GrowPoolForThroughput(*solution);
    if (!request_.context && solution->shape.context == wanted) GrowContext(*solution);
    if (!request_.kv_tokens && !throughput) GrowPoolIfFree(*solution);
    Explain(solution->shape, wanted, notes);
    return solution;
  }

 private:
  bool CouldFit(const RunShape& shape, Dealer& dealer) const {
    if (request_.allow_disk) return true;
    int64_t left = -dealer.ExpertBytes(0, problem_.layers());
    for (const LayerSpec& layer : problem_.spec.layers)
      left -= LayerBytes(layer) + KvBytes(layer, shape);
    for (int device = 0; device < problem_.devices(); ++device) {
      left += std::max<int64_t>(0, dealer.Memory(device));
    }
    return left >= 0;
  }

  // Stops at a cost of `enough`, which `hint` may reach with little change.
  std::optional<Solution> Solve(const RunShape& shape, double enough,
                                const Solution* hint = nullptr) const {
    Dealer dealer(problem_, shape);
    if (!CouldFit(shape, dealer)) return std::nullopt;
    Found found;
    // Under a split, each shape gets its own plainest layout.
    if (hint != nullptr && !request_.split) found = Improve(dealer, hint->found.layout, enough);
    if (hint == nullptr || request_.split ||
        (problem_.devices() <= 16 && !(found.score.fits() && found.score.cost <= enough))) {
      Found fresh = Search(dealer, enough);
      if (fresh.score.Beats(found.score)) found = std::move(fresh);
    }
    if (!found.score.fits() || dealer.Complete(found.layout).overflow > 0) return std::nullopt;
    return Solution{shape, std::move(found)};
  }

  std::optional<Solution> WithMostRows(int context) const {
    for (const int rows : kStepRows) {
      if (std::optional<Solution> solution = Solve(ShapeOf(request_, context, rows), 0))
        return solution;
      if (request_.step_rows || (rows == kStepRows[0] && !Fits(context, kStepRows.back()))) break;
    }
    return std::nullopt;
  }

  void GrowContext(Solution& solution) const {
    const Solution base = solution;
    const double limit = base.found.score.cost * tuning::kContextSlowdown;
    const auto passes = [&](int context) {
      RunShape shape = base.shape;
      shape.context = context;
      shape.kv_pages = std::max(shape.kv_pages, PagesFor(context));
      std::optional<Solution> trial = Solve(shape, limit, &solution);
      if (!trial || trial->found.score.cost > limit) return false;
      solution = *std::move(trial);
      return true;
    };
    const int largest = LargestContext(problem_.spec, request_);
    if (largest > base.shape.context && !passes(largest)) {
      LargestPassing(base.shape.context, largest, passes);
    }
    if (solution.found.score.cost <= base.found.score.cost * 1.001) return;
    // The trials stopped as soon as they were good enough.
    if (std::optional<Solution> best = Solve(solution.shape, 0, &solution)) {
      if (best->found.score.Beats(solution.found.score)) solution = *std::move(best);
    }
  }

  void GrowPoolIfFree(Solution& solution) const {
    RunShape shape = solution.shape;
    for (int contexts = std::min(kPooledContexts, kPooledTokens / shape.context); contexts > 1;
         --contexts) {
      shape.kv_pages = contexts * PagesFor(shape.context);
      Dealer dealer(problem_, shape);
      if (solution.found.score.Beats(dealer.Judge(solution.found.layout))) continue;
      if (dealer.Complete(solution.found.layout).overflow > 0) continue;
      solution.shape = shape;
      return;
    }
  }

  void GrowPoolForThroughput(Solution& solution) const {
    // Long strides first, then one short one.
    for (int factor = 4; factor > 1;) {
      RunShape shape = solution.shape;
      std::optional<Solution> trial;
      if (shape.kv_pages <= PagesFor(kMostPooledTokens) / factor) {
        shape.kv_pages *= factor;
        trial = Solve(shape, 0);
      }
      const bool gains = trial && trial->found.score.cost * 1.02 < solution.found.score.cost;
      if (gains) solution = *std::move(trial);
      if (!gains || factor == 2) factor /= 2;
    }
  }

  void Explain(const RunShape& shape, int wanted, std::vector<std::string>& notes) const {
    if (!request_.context) {
      const char* why =
          shape.context == problem_.spec.max_context                 ? "the model's limit"
          : shape.context == LargestContext(problem_.spec, request_) ? "all that --kv-tokens holds"
          : shape.context < wanted                                   ? "the most that fits"
                                   : "the most that fits and slows the plan by under 5%";
      notes.push_back(
          absl::StrFormat("The context is %d tokens, %s; --context sets it.", shape.context, why));
    }
    if (!request_.kv_tokens) {
      notes.push_back(
          absl::StrFormat("The KV pool holds %d tokens for all requests; --kv-tokens sets it.",
                          int64_t{shape.kv_pages} * kPageTokens));
    }
    if (!request_.step_rows && shape.step_rows < kStepRows[0]) {
      notes.push_back(absl::StrFormat(
          "A step has at most %d tokens, as more would not fit; --step-tokens sets it.",
          shape.step_rows));
    }
  }

  const Problem& problem_;
  const PlanRequest& request_;
};

bool WouldFit(const ModelSpec& spec, const Rig& rig, const PlanRequest& request) {
  if (!CheckPlanRequest(spec, request).ok()) return false;
  const Problem problem(spec, rig, request);
  return ShapeChooser(problem).Fits(FirstContext(spec, request), kStepRows.back());
}

// Up to two digits of MiB or GiB, so that FormatSize prints it exactly.
uint64_t RoundSize(uint64_t bytes) {
  constexpr uint64_t kMiB = 1 << 20;
  return RoundUp(bytes, bytes > 1000 * kMiB ? 1024 * kMiB : bytes > 100 * kMiB ? 10 * kMiB : kMiB);
}

std::optional<std::string> MemoryAdvice(const Problem& problem, const Placement& nearest,
                                        uint64_t overflow) {
  const bool split = problem.request.split.has_value();
  uint64_t bytes = split ? 1 : overflow;
  for (int device = 0; device < problem.devices() && split; ++device) {
    const uint64_t memory = problem.rig.devices[device].memory_bytes;
    bytes = std::max(bytes, std::max(nearest.footprints[device].total(), memory) - memory);
  }
  for (int attempt = 0; attempt < 24; ++attempt) {
    bytes = RoundSize(bytes);
    Rig rig = problem.rig;
    if (split) {
      for (RigDevice& device : rig.devices) device.memory_bytes += bytes;
    } else {
      RigDevice extra{.device = "cpu", .memory_bytes = bytes};
      for (const RigDevice& device : rig.devices) {
        extra.host = std::max(extra.host, device.host + 1);
        extra.threads = std::max(extra.threads, device.threads);
      }
      rig.devices.push_back(extra);
    }
    if (WouldFit(problem.spec, rig, problem.request)) {
      return absl::StrCat("another ", FormatSize(bytes),
                          split ? " on each worker" : " on one more host");
    }
    bytes += attempt < 2 ? 1 : attempt < 5 ? bytes / 8 : bytes;
  }
  return std::nullopt;
}

// Each has been found to fit by planning it.
std::vector<std::string> Remedies(const Problem& problem, const Assessment& nearest) {
  const ModelSpec& spec = problem.spec;
  std::vector<std::string> remedies;
  const auto offer = [&](const char* flag, absl::FunctionRef<void(PlanRequest&)> change) {
    PlanRequest request = problem.request;
    change(request);
    if (WouldFit(spec, problem.rig, request)) remedies.emplace_back(flag);
  };
  PlanRequest unpooled = problem.request;
  unpooled.kv_tokens.reset();
  const Problem smaller(spec, problem.rig, unpooled);
  const int context = nearest.placement.shape.context;
  if (problem.request.kv_tokens && WouldFit(spec, problem.rig, unpooled)) {
    remedies.push_back(absl::StrCat("--kv-tokens ", FirstContext(spec, unpooled)));
  } else if (const std::optional<int> fitting =
                 ShapeChooser(smaller).SmallerContext(context, 256)) {
    remedies.push_back(absl::StrCat("--context ", *fitting,
                                    problem.request.kv_tokens ? " and no --kv-tokens" : ""));
  }
  if (problem.request.kv_type != KvType::kQ8_0) {
    offer("--kv-type q8_0", [](PlanRequest& request) { request.kv_type = KvType::kQ8_0; });
  }
  if (problem.request.step_rows) {
    offer("a smaller --step-tokens", [](PlanRequest& request) { request.step_rows.reset(); });
  }
  if (problem.request.split) {
    offer("no --stages or --expert-shards", [](PlanRequest& request) { request.split.reset(); });
  }
  if (auto memory = MemoryAdvice(problem, nearest.placement, nearest.overflow)) {
    remedies.push_back(*std::move(memory));
  }
  if (!problem.request.allow_disk && spec.first_moe() != nullptr) {
    offer("--allow-disk", [](PlanRequest& request) { request.allow_disk = true; });
  }
  return remedies;
}

PlanAttempt Refusal(const Problem& problem) {
  const PlanRequest& request = problem.request;
  Dealer dealer(problem, ShapeOf(request, FirstContext(problem.spec, request), kStepRows.back()));
  Assessment nearest = dealer.Complete(Search(dealer, kAnyCost).layout);
  std::string message =
      absl::StrFormat("the model does not fit: with a context of %d it is %s short",
                      dealer.shape().context, FormatSize(nearest.overflow));
  if (const std::vector<std::string> remedies = Remedies(problem, nearest); !remedies.empty()) {
    absl::StrAppend(&message, "; it would fit with ", absl::StrJoin(remedies, ", or with "));
  }
  return {absl::ResourceExhaustedError(message), std::move(nearest.placement)};
}

void ExplainDevices(const Rig& rig, const PlanRequest& request, Placement& placement) {
  std::vector<std::string> spares;
  for (size_t index = 0; index < rig.devices.size(); ++index) {
    const Slice& slice = placement.slices[index];
    const std::string& name = rig.devices[index].name;
    if (!slice.has_stage() && slice.experts.empty()) spares.push_back(name);
    if (slice.expert_cache_bytes == 0) continue;
    placement.notes.push_back(absl::StrFormat("%s keeps its experts on disk, behind a cache of %s.",
                                              name, FormatSize(slice.expert_cache_bytes)));
  }
  if (spares.empty() || request.split) return;
  const std::string who =
      spares.size() > 4 ? absl::StrCat(spares.size(), " devices") : absl::StrJoin(spares, ", ");
  placement.notes.push_back(
      absl::StrCat("Left spare, as too small or too slow to help: ", who, "."));
}

}  // namespace

absl::Status CheckPlanRequest(const ModelSpec& spec, const PlanRequest& request) {
  SHOAL_RETURN_IF_ERROR(
      CheckRunShape(spec, ShapeOf(request, FirstContext(spec, request), kStepRows[0])));
  if (!request.split) return absl::OkStatus();
  const Split& split = *request.split;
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

PlanAttempt AttemptPlan(const ModelSpec& spec, const Rig& rig, const PlanRequest& request) {
  if (absl::Status status = CheckPlanRequest(spec, request); !status.ok()) return {status};
  const int needed = request.split ? request.split->workers() : 1;
  if (rig.devices.size() < needed) {
    return {absl::FailedPreconditionError(absl::StrFormat(
        "too few workers: the plan needs %d, and there are %d", needed, rig.devices.size()))};
  }
  const Rig steady = WithoutNoise(spec, rig, request);
  PlanRequest tried = request;
  for (tried.allow_disk = false;; tried.allow_disk = true) {
    const Problem problem(spec, steady, tried);
    std::vector<std::string> notes;
    if (const std::optional<Solution> solution = ShapeChooser(problem).Choose(notes)) {
      Dealer dealer(problem, solution->shape);
      Assessment plan = Rebalance(dealer, CompleteInRigOrder(dealer, solution->found));
      Placement& placement = plan.placement;
      placement.prediction =
          planner::Predictor(spec, rig, request.kv_type).Predict(plan.arrangement, solution->shape);
      placement.notes = std::move(notes);
      ExplainDevices(rig, request, placement);
      return {absl::OkStatus(), std::move(placement)};
    }
    if (tried.allow_disk == request.allow_disk) return Refusal(problem);
  }
}

absl::StatusOr<Placement> MakePlan(const ModelSpec& spec, const Rig& rig,
                                   const PlanRequest& request) {
  PlanAttempt attempt = AttemptPlan(spec, rig, request);
  SHOAL_RETURN_IF_ERROR(attempt.status);
  return std::move(attempt.placement);
}

absl::StatusOr<Placement> AssessPlan(const ModelSpec& spec, const Rig& rig,
                                     const PlanRequest& request, const RunShape& shape,
                                     std::vector<Slice> slices) {
  SHOAL_RETURN_IF_ERROR(CheckRunShape(spec, shape));
  PlanRequest shaped = request;
  shaped.kv_type = shape.kv_type;
  const Problem problem(spec, rig, shaped);
  SHOAL_ASSIGN_OR_RETURN(Assessment plan, Assess(problem, shape, std::move(slices)));
  for (size_t index = 0; index < rig.devices.size(); ++index) {
    const RigDevice& device = rig.devices[index];
    const uint64_t bytes = plan.placement.footprints[index].total();
    if (bytes <= device.memory_bytes) continue;
    return absl::ResourceExhaustedError(
        absl::StrFormat("the model does not fit: %s would need %s but has %s", device.name,
                        FormatSize(bytes), FormatSize(device.memory_bytes)));
  }
  plan.placement.prediction = problem.predictor.Predict(plan.arrangement, shape);
  return std::move(plan.placement);
}

SpeedProbe ProbeFor(const ModelSpec& spec) {
  SpeedProbe probe{planner::Predictor(spec, Rig{}, KvType::kF16).Types(), MatrixBytes(spec.output)};
  for (const LayerSpec& layer : spec.layers) {
    probe.working_set_bytes += LayerBytes(layer);
    if (const MoeSpec* moe = layer.moe())
      probe.working_set_bytes += ExpertBytes(*moe, moe->experts.size());
  }
  return probe;
}

}  // namespace shoal
