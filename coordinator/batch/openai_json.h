#ifndef SHOAL_COORDINATOR_BATCH_OPENAI_JSON_H_
#define SHOAL_COORDINATOR_BATCH_OPENAI_JSON_H_

#include <string>

#include "absl/status/statusor.h"
#include "absl/strings/string_view.h"
#include "shoal/v1/batch.pb.h"

// Files and jobs as OpenAI's API writes them.
namespace shoal::batch {

std::string ToOpenAiJson(const v1::StoredFile& file);
std::string ToOpenAiJson(const v1::Batch& job);
std::string ToOpenAiJson(const v1::ListFilesResponse& page);
std::string ToOpenAiJson(const v1::ListBatchesResponse& page);
// `object` is "file" or "batch".
std::string DeletionJson(const std::string& object, const std::string& id);

absl::StatusOr<v1::CreateBatchRequest> ParseCreateBatch(absl::string_view json);

}  // namespace shoal::batch

#endif  // SHOAL_COORDINATOR_BATCH_OPENAI_JSON_H_
