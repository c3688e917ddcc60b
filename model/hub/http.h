#ifndef SHOAL_MODEL_HUB_HTTP_H_
#define SHOAL_MODEL_HUB_HTTP_H_

#include <cstdint>
#include <functional>
#include <string>

#include "absl/status/statusor.h"
#include "absl/time/time.h"

namespace shoal {

inline constexpr char kAccessAdvice[] =
    "check the name; for a private or gated model, accept its terms and set HF_TOKEN";

struct GetRequest {
  std::string url;
  std::string token;  // A redirect to another host, port or scheme does not get it.
  uint64_t first_byte = 0;
  absl::Duration stall_timeout;  // For connecting, and for each wait for data.
  // Gets the body from first_byte on, even from a server that ignores ranges.
  std::function<absl::Status(absl::string_view bytes)> receive;
  std::function<bool()> keep_going;  // Asked several times a second.
};

// Returns the URL of the next page, if there is one. Errors worth another try are UNAVAILABLE;
// 401 and 403 are PERMISSION_DENIED, and 404 is NOT_FOUND.
absl::StatusOr<std::string> HttpGet(const GetRequest& request);

// Escapes all but the slashes.
std::string EscapeUrlPath(absl::string_view path);

}  // namespace shoal

#endif  // SHOAL_MODEL_HUB_HTTP_H_
