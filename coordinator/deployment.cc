#include "coordinator/deployment.h"

#include <xxhash.h>

#include "absl/strings/str_format.h"
#include "common/status_macros.h"

namespace shoal {
namespace {

constexpr int kDefaultPoolContexts = 4;
// A pool that nobody asked for is not worth more than this.
constexpr int kDefaultPoolPages = 65536 / kPageTokens;

Split ChooseSplit(const ServedModel& model, int workers) {
  const std::optional<Split>& asked = model.options.split;
  if (asked && asked->workers() <= workers) return *asked;
  return {.stages = std::min<int>(workers, model.spec.layers.size())};
}

cluster::Plan PlanWithoutWorkers(const ServedModel& model, const RunShape& shape, uint64_t epoch) {
  cluster::Plan plan;
  plan.set_epoch(epoch);
  plan.set_model_path(model.options.model_path);
  plan.set_quantize_q8_0(model.options.quantize_q8_0);
  plan.set_header_digest(model.spec.header_digest);
  plan.set_context(shape.context);
  plan.set_kv_pages(shape.kv_pages);
  plan.set_kv_q8_0(shape.kv_type == KvType::kQ8_0);
  plan.set_step_rows(shape.step_rows);
  plan.set_grpc_links_only(model.options.grpc_links_only);
  return plan;
}

void Assign(const Member& member, cluster::Assignment& assignment) {
  assignment.set_name(member.join.name());
  assignment.set_incarnation(member.join.incarnation());
  assignment.set_address(member.join.address());
  assignment.set_host(member.join.host());
  assignment.set_first_layer(member.slice->first_layer);
  assignment.set_end_layer(member.slice->end_layer);
  for (const auto& [layer, experts] : member.slice->experts) {
    cluster::LayerExperts& held = *assignment.add_experts();
    held.set_layer(layer);
    held.mutable_experts()->Add(experts.begin(), experts.end());
  }
}

}  // namespace

absl::StatusOr<Deployment> Deploy(const ServedModel& model, const std::optional<RunShape>& settled,
                                  uint64_t epoch, std::span<Member> members) {
  std::vector<WorkerBudget> budgets;
  for (Member& member : members) {
    budgets.push_back({member.join.name(), member.join.memory_bytes(), member.join.threads()});
    member.slice.reset();
    member.progress.Clear();
  }
  const Split split = ChooseSplit(model, members.size());
  RunShape shape = settled.value_or(model.shape);
  SHOAL_ASSIGN_OR_RETURN(std::vector<Slice> slices, PlanSlices(model.spec, shape, split, budgets));
  for (int contexts = 2; !settled && !model.options.kv_tokens && contexts <= kDefaultPoolContexts;
       ++contexts) {
    RunShape larger = shape;
    larger.kv_pages = contexts * model.shape.kv_pages;
    absl::StatusOr<std::vector<Slice>> fitted = PlanSlices(model.spec, larger, split, budgets);
    if (!fitted.ok() || larger.kv_pages > kDefaultPoolPages) break;
    shape = larger;
    slices = *std::move(fitted);
  }

  // A step for each stage, and one more to run while another waits for its shards.
  const int steps_in_flight = split.stages + (split.shards > 1 ? 1 : 0);
  Deployment deployment{shape,
                        split,
                        PlanWithoutWorkers(model, shape, epoch),
                        {shape.kv_pages, shape.step_rows, steps_in_flight}};
  for (size_t i = 0; i < slices.size(); ++i) {
    members[i].footprint = FootprintOf(model.spec, slices[i], shape, budgets[i].threads);
    members[i].slice = std::move(slices[i]);
    Assign(members[i], *deployment.plan.add_workers());
  }
  return deployment;
}

std::string FingerprintOf(const ServedModel& model, std::span<const Member> members) {
  uint64_t weights = 0;
  std::string facts =
      absl::StrCat(kArithmeticVersion, " ", model.spec.header_digest, " ",
                   model.options.quantize_q8_0, " ", static_cast<int>(model.shape.kv_type));
  for (const Member& member : members) {
    if (!member.slice) continue;
    weights += member.progress.weights_digest();
    for (int layer = member.slice->first_layer; layer < member.slice->end_layer; ++layer) {
      absl::StrAppend(&facts, " ", member.join.device_kind());
    }
  }
  return absl::StrFormat("fp_%016x", XXH3_64bits_withSeed(facts.data(), facts.size(), weights));
}

}  // namespace shoal
