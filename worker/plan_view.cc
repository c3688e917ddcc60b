#include "worker/plan_view.h"

#include <algorithm>
#include <functional>

#include "common/status_macros.h"
#include "worker/expert_exchange.h"

namespace shoal {
namespace {

constexpr int kUnowned = -2;

absl::Status Invalid(absl::string_view what) {
  return absl::InvalidArgumentError(absl::StrCat("the plan is invalid: ", what));
}

absl::StatusOr<Slice> SliceOf(const cluster::Assignment& assignment, const ModelSpec& spec) {
  Slice slice{assignment.first_layer(), assignment.end_layer()};
  slice.expert_cache_bytes = assignment.expert_cache_bytes();
  const int layers = spec.layers.size();
  if (slice.first_layer < 0 || slice.first_layer > slice.end_layer || slice.end_layer > layers) {
    return Invalid("a stage lies outside the model");
  }
  const int first = slice.has_stage() ? slice.first_layer : 0;
  const int end = slice.has_stage() ? slice.end_layer : layers;
  for (const cluster::LayerExperts& held : assignment.experts()) {
    const std::vector<int> experts(held.experts().begin(), held.experts().end());
    const MoeSpec* moe =
        held.layer() >= first && held.layer() < end ? spec.layers[held.layer()].moe() : nullptr;
    if (moe == nullptr || experts.empty() || experts.front() < 0 ||
        experts.back() >= moe->experts.size() ||
        std::adjacent_find(experts.begin(), experts.end(), std::greater_equal()) != experts.end()) {
      return Invalid(
          absl::StrCat(assignment.name(), " cannot hold its experts of layer ", held.layer()));
    }
    slice.experts[held.layer()] = experts;
  }
  return slice;
}

// Gives `owner` its experts of this stage's layers. False if it has none.
absl::StatusOr<bool> Claim(const Slice& slice, int owner, PlanView& view) {
  bool any = false;
  for (const auto& [layer, experts] : slice.experts) {
    const auto owners = view.owners.find(layer);
    if (owners == view.owners.end()) continue;
    for (const int expert : experts) {
      if (std::exchange(owners->second[expert], owner) != kUnowned) {
        return Invalid("an expert has two owners");
      }
    }
    any = true;
  }
  return any;
}

absl::Status FindDownstream(const cluster::Plan& plan, const ModelSpec& spec, PlanView& view) {
  for (int layer = view.slice.first_layer; layer < view.slice.end_layer; ++layer) {
    if (const MoeSpec* moe = spec.layers[layer].moe()) {
      view.owners[layer].assign(moe->experts.size(), kUnowned);
    }
  }
  for (const cluster::Assignment& worker : plan.workers()) {
    SHOAL_ASSIGN_OR_RETURN(const Slice slice, SliceOf(worker, spec));
    if (slice.has_stage() && slice.first_layer == view.slice.end_layer) view.next_stage = &worker;
    const bool remote = &worker != view.self;
    SHOAL_ASSIGN_OR_RETURN(const bool serves,
                           Claim(slice, remote ? view.shards.size() : RemoteShards::kLocal, view));
    if (serves && remote) view.shards.push_back(&worker);
  }
  if (view.next_stage == nullptr && !view.slice.samples(spec)) return Invalid("a stage is missing");
  for (const auto& [layer, owners] : view.owners) {
    if (std::count(owners.begin(), owners.end(), kUnowned) > 0) {
      return Invalid("an expert has no owner");
    }
  }
  std::erase_if(view.owners, [](const auto& entry) {
    return std::count(entry.second.begin(), entry.second.end(), RemoteShards::kLocal) ==
           entry.second.size();
  });
  return absl::OkStatus();
}

}  // namespace

absl::StatusOr<PlanView> ViewPlan(const cluster::Plan& plan, const ModelSpec& spec,
                                  uint64_t incarnation) {
  PlanView view;
  view.shape = {plan.context(), plan.kv_pages(), plan.kv_q8_0() ? KvType::kQ8_0 : KvType::kF16,
                plan.step_rows()};
  SHOAL_RETURN_IF_ERROR(CheckRunShape(spec, view.shape));
  for (const cluster::Assignment& worker : plan.workers()) {
    if (worker.incarnation() == incarnation) view.self = &worker;
  }
  if (view.self == nullptr) return view;
  SHOAL_ASSIGN_OR_RETURN(view.slice, SliceOf(*view.self, spec));
  if (view.slice.has_stage()) SHOAL_RETURN_IF_ERROR(FindDownstream(plan, spec, view));
  return view;
}

}  // namespace shoal
