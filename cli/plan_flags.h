#ifndef SHOAL_CLI_PLAN_FLAGS_H_
#define SHOAL_CLI_PLAN_FLAGS_H_

#include <optional>

#include "cli/command.h"
#include "coordinator/planner/plan.h"

namespace shoal {

// The flags that affect a plan, which `plan`, `run`, `serve` and `coordinator` share.
struct PlanFlags {
  void Declare(Flags& flags);
  PlanRequest request() const;

  bool quantize_q8_0 = false;
  bool grpc_links_only = false;
  std::optional<int> threads;

 private:
  PlanRequest request_;
  std::optional<int> stages_;
  std::optional<int> expert_shards_;
};

}  // namespace shoal

#endif  // SHOAL_CLI_PLAN_FLAGS_H_
