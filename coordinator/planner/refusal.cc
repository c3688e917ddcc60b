#include "coordinator/planner/refusal.h"

#include <algorithm>
#include <limits>

#include "absl/functional/function_ref.h"
#include "absl/strings/str_format.h"
#include "absl/strings/str_join.h"
#include "common/rounding.h"
#include "common/size.h"
#include "coordinator/planner/shape_choice.h"

namespace shoal::planner {
namespace {

bool WouldFit(const ModelSpec& spec, const Rig& rig, const PlanRequest& request) {
  return CheckPlanRequest(spec, request).ok() && Fits(Problem(spec, rig, request));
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
    remedies.push_back(absl::StrCat("--kv-tokens ", LeanShape(spec, unpooled).context));
  } else if (const std::optional<int> fitting = SmallerContext(smaller, context, 256)) {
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

}  // namespace

PlanAttempt Refusal(const Problem& problem) {
  Dealer dealer(problem, LeanShape(problem.spec, problem.request));
  constexpr double kAnyCost = std::numeric_limits<double>::infinity();
  Assessment nearest = dealer.Complete(Search(dealer, kAnyCost).layout);
  std::string message =
      absl::StrFormat("the model does not fit: with a context of %d it is %s short",
                      dealer.shape().context, FormatSize(nearest.overflow));
  if (const std::vector<std::string> remedies = Remedies(problem, nearest); !remedies.empty()) {
    absl::StrAppend(&message, "; it would fit with ", absl::StrJoin(remedies, ", or with "));
  }
  return {absl::ResourceExhaustedError(message), std::move(nearest.placement)};
}

}  // namespace shoal::planner
