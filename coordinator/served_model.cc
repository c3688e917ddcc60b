#include "coordinator/served_model.h"

#include <algorithm>

#include "common/size.h"
#include "common/status_macros.h"
#include "model/checkpoint.h"
#include "model/load_spec.h"

namespace shoal {
namespace {

constexpr int kDefaultContext = 8192;

}  // namespace

absl::StatusOr<ServedModel> ServedModel::Open(const ServingOptions& options) {
  SHOAL_ASSIGN_OR_RETURN(const Checkpoint checkpoint, OpenCheckpoint(options.model_path));
  SHOAL_ASSIGN_OR_RETURN(ModelSpec spec,
                         LoadSpec(checkpoint, {.quantize_q8_0 = options.quantize_q8_0}));
  const int context = options.context.value_or(std::min(spec.max_context, kDefaultContext));
  const int64_t kv_tokens = options.kv_tokens.value_or(context);
  const RunShape shape{context, static_cast<int>(CeilDiv<int64_t>(kv_tokens, kPageTokens)),
                       options.kv_type, options.step_tokens};
  SHOAL_RETURN_IF_ERROR(CheckRunShape(spec, shape));
  if (options.split) SHOAL_RETURN_IF_ERROR(CheckSplit(spec, *options.split));
  SHOAL_ASSIGN_OR_RETURN(
      TextCodec text,
      TextCodec::Load(checkpoint, {.chat_template_file = options.chat_template_file}));
  return ServedModel{options, std::move(spec), std::move(text), shape};
}

}  // namespace shoal
