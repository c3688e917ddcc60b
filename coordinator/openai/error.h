#ifndef SHOAL_COORDINATOR_OPENAI_ERROR_H_
#define SHOAL_COORDINATOR_OPENAI_ERROR_H_

#include <string>

#include "absl/status/status.h"
#include "coordinator/http/message.h"

namespace shoal::openai {

// A failure, as OpenAI's API reports it.
struct Error {
  static Error From(const absl::Status& status);

  // {"error": {"message": ..., "type": ..., "param": ..., "code": ...}}
  std::string ToJson() const;
  // With Retry-After where a retry may succeed.
  HttpResponse ToResponse() const;

  int http_status = 500;
  std::string message;
  std::string param;  // Null if empty, as is the code.
  std::string code;
};

inline HttpResponse ErrorResponse(const absl::Status& status) {
  return Error::From(status).ToResponse();
}

inline HttpResponse JsonResponse(std::string json) {
  return {200, std::move(json), "application/json"};
}

// Gives an error the `param` and the `code` that Error::From() will report. Either may be empty.
absl::Status Blame(absl::Status status, absl::string_view param, absl::string_view code = "");

}  // namespace shoal::openai

#endif  // SHOAL_COORDINATOR_OPENAI_ERROR_H_
