#ifndef SHOAL_COORDINATOR_SERVED_MODEL_H_
#define SHOAL_COORDINATOR_SERVED_MODEL_H_

#include <optional>
#include <string>

#include "absl/status/statusor.h"
#include "coordinator/planner.h"
#include "model/footprint.h"
#include "model/text/text_codec.h"

namespace shoal {

struct ServingOptions {
  std::string model_path;  // Local and absolute.
  bool quantize_q8_0 = false;
  std::string chat_template_file;
  std::optional<int> context;
  std::optional<int> kv_tokens;
  KvType kv_type = KvType::kF16;
  int step_tokens = 512;
  bool grpc_links_only = false;
  std::optional<Split> split;  // If unset, a stage for each worker.
  int min_workers = 1;
};

// A model and how it is to be served, checked against each other. It holds no weights.
struct ServedModel {
  static absl::StatusOr<ServedModel> Open(const ServingOptions& options);

  ServingOptions options;
  ModelSpec spec;
  TextCodec text;
  // Without options.kv_tokens, its pool is one context, which the first plan may enlarge.
  RunShape shape;
};

}  // namespace shoal

#endif  // SHOAL_COORDINATOR_SERVED_MODEL_H_
