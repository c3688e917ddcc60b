#ifndef SHOAL_MODEL_HUB_OPTIONS_H_
#define SHOAL_MODEL_HUB_OPTIONS_H_

#include <string>

#include "absl/status/statusor.h"
#include "absl/time/time.h"

namespace shoal {

struct HubOptions {
  // From the variables that huggingface_hub reads, and the token that `hf auth login` saves.
  static absl::StatusOr<HubOptions> FromEnvironment();

  std::string endpoint;  // Without a final slash.
  std::string token;
  std::string cache;
  bool offline = false;
  absl::Duration stall_timeout = absl::Seconds(30);
  // How long another process may hold a file's lock without fetching any of it.
  absl::Duration lock_timeout = absl::Minutes(10);
  absl::Duration retry_delay = absl::Seconds(1);
};

}  // namespace shoal

#endif  // SHOAL_MODEL_HUB_OPTIONS_H_
