#include "model/hub/options.h"

#include <algorithm>

#include "absl/strings/ascii.h"
#include "absl/strings/match.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/strip.h"
#include "common/environment.h"
#include "common/file.h"

namespace shoal {

absl::StatusOr<HubOptions> HubOptions::FromEnvironment() {
  HubOptions options;
  options.endpoint = EnvironmentValue("HF_ENDPOINT");
  if (options.endpoint.empty()) options.endpoint = "https://huggingface.co";
  while (absl::EndsWith(options.endpoint, "/")) options.endpoint.pop_back();
  if (!absl::StartsWith(options.endpoint, "https://") &&
      !absl::StartsWith(options.endpoint, "http://")) {
    return absl::InvalidArgumentError("HF_ENDPOINT should start with https:// or http://");
  }

  const std::string home =
      EnvironmentPath("HF_HOME", EnvironmentPath("XDG_CACHE_HOME", "~/.cache") + "/huggingface");
  options.cache =
      EnvironmentPath("HF_HUB_CACHE", EnvironmentPath("HUGGINGFACE_HUB_CACHE", home + "/hub"));

  std::string token = EnvironmentValue("HF_TOKEN");
  if (token.empty())
    token = ReadFile(EnvironmentPath("HF_TOKEN_PATH", home + "/token"), 4096).value_or("");
  options.token = std::string(absl::StripAsciiWhitespace(absl::StripPrefix(token, "\xEF\xBB\xBF")));
  if (!std::all_of(options.token.begin(), options.token.end(), absl::ascii_isgraph)) {
    return absl::InvalidArgumentError(
        "HF_TOKEN, or the saved token, has a character that no token has");
  }

  const std::string offline = absl::AsciiStrToLower(EnvironmentValue("HF_HUB_OFFLINE"));
  options.offline = offline == "1" || offline == "true" || offline == "yes" || offline == "on";
  if (const std::string timeout = EnvironmentValue("HF_HUB_DOWNLOAD_TIMEOUT"); !timeout.empty()) {
    int seconds = 0;
    if (!absl::SimpleAtoi(timeout, &seconds) || seconds <= 0) {
      return absl::InvalidArgumentError("HF_HUB_DOWNLOAD_TIMEOUT should be a number of seconds");
    }
    options.stall_timeout = absl::Seconds(seconds);
  }
  return options;
}

}  // namespace shoal
