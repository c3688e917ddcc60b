#ifndef SHOAL_COORDINATOR_BATCH_ROW_H_
#define SHOAL_COORDINATOR_BATCH_ROW_H_

#include <cstdint>
#include <optional>
#include <string>

#include "absl/status/statusor.h"
#include "coordinator/batch/line_reader.h"

// The lines of a job's input, and those of its results.
namespace shoal::batch {

struct Row {
  int64_t line = 0;
  std::string custom_id;  // Empty if the line has none that can be used.
  std::string endpoint;
  std::string body;  // JSON.
};

struct RowProblem {
  std::string code;
  std::string message;
  std::string param;
};

struct ParsedRow {
  Row row;
  std::optional<RowProblem> problem;  // With one, the row has at most its line and its custom_id.
};

// Takes OpenAI's {custom_id, method, url, body}, or a body with a custom_id among its fields.
ParsedRow ParseRow(const Line& line);

absl::Status CheckEndpoint(const std::string& endpoint);

// These depend only on the row's custom_id and on the meaning of its body. They must never change,
// or a job that is resumed after an upgrade would.
struct RowIdentity {
  uint64_t seed;
  std::string request_id;
};
RowIdentity IdentityOf(const Row& row);

struct Result {
  int64_t line = 0;
  bool failed = false;
  std::string json;
  int64_t input_tokens = 0;
  int64_t cached_tokens = 0;
  int64_t output_tokens = 0;
  int64_t reasoning_tokens = 0;
};

// For a row that never ran.
Result ResultOf(const Row& row, const RowProblem& problem);
// For an endpoint's JSON reply, or its refusal.
Result ResultOf(const Row& row, const absl::StatusOr<std::string>& reply);

}  // namespace shoal::batch

#endif  // SHOAL_COORDINATOR_BATCH_ROW_H_
