#include "coordinator/openai/error.h"

#include "absl/strings/cord.h"
#include "absl/strings/str_cat.h"
#include "common/json_text.h"

namespace shoal::openai {
namespace {

constexpr char kParamPayload[] = "shoal/openai/param";
constexpr char kCodePayload[] = "shoal/openai/code";

struct Mapping {
  absl::StatusCode status;
  int http_status;
  const char* code;
};

constexpr Mapping kMappings[] = {{absl::StatusCode::kInvalidArgument, 400, ""},
                                 {absl::StatusCode::kOutOfRange, 400, "context_length_exceeded"},
                                 {absl::StatusCode::kUnimplemented, 400, "unsupported_parameter"},
                                 {absl::StatusCode::kUnauthenticated, 401, "invalid_api_key"},
                                 {absl::StatusCode::kPermissionDenied, 403, ""},
                                 {absl::StatusCode::kNotFound, 404, ""},
                                 {absl::StatusCode::kAlreadyExists, 409, ""},
                                 {absl::StatusCode::kFailedPrecondition, 409, ""},
                                 {absl::StatusCode::kResourceExhausted, 429, "rate_limit_exceeded"},
                                 {absl::StatusCode::kDataLoss, 500, "data_loss"},
                                 {absl::StatusCode::kUnavailable, 503, "service_unavailable"},
                                 {absl::StatusCode::kDeadlineExceeded, 504, "timeout"}};

std::string TextOrNull(const std::string& text) {
  return text.empty() ? "null" : json_text::Quote(text);
}

}  // namespace

Error Error::From(const absl::Status& status) {
  Error error{.message = std::string(status.message())};
  for (const Mapping& mapping : kMappings) {
    if (mapping.status != status.code()) continue;
    error.http_status = mapping.http_status;
    error.code = mapping.code;
  }
  if (const auto param = status.GetPayload(kParamPayload)) error.param = std::string(*param);
  if (const auto code = status.GetPayload(kCodePayload)) error.code = std::string(*code);
  return error;
}

std::string Error::ToJson() const {
  const char* type = http_status >= 500   ? "server_error"
                     : http_status == 429 ? "rate_limit_error"
                                          : "invalid_request_error";
  return absl::StrCat(R"({"error":{"message":)", json_text::Quote(message), R"(,"type":")", type,
                      R"(","param":)", TextOrNull(param), R"(,"code":)", TextOrNull(code), "}}");
}

HttpResponse Error::ToResponse() const {
  HttpResponse response = JsonResponse(ToJson());
  response.status = http_status;
  if (http_status == 429 || http_status == 503) response.headers["Retry-After"] = "1";
  return response;
}

absl::Status Blame(absl::Status status, absl::string_view param, absl::string_view code) {
  if (!param.empty()) status.SetPayload(kParamPayload, absl::Cord(param));
  if (!code.empty()) status.SetPayload(kCodePayload, absl::Cord(code));
  return status;
}

}  // namespace shoal::openai
