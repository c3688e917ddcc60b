#include "cli/flags/client_flags.h"

#include "common/status_macros.h"
#include "rpc/api_keys.h"

namespace shoal {

void ClientFlags::Declare(Flags& command) {
  Flags flags = command.WithVariables();
  flags.Add("--server", server, "The cluster's gRPC address");
  AddFileFlag(flags, "--api-key-file", api_key_file,
              "Its first key is used (default: SHOAL_API_KEY)");
  AddFileFlag(flags, "--cluster-token-file", token_file,
              "The operator's secret, which is also a key (default: SHOAL_CLUSTER_TOKEN)");
  trust.Declare(flags);
}

absl::StatusOr<Client> ClientFlags::Connect() const {
  ClientOptions options{.tls = trust.tls,
                        .tls_ca_file = trust.ca_file,
                        .tls_pin_file = trust.pin_file,
                        .retry = {.attempts = 1}};
  SHOAL_ASSIGN_OR_RETURN(options.cluster_token, ReadClusterToken(token_file));
  if (!api_key_file.empty()) {
    SHOAL_ASSIGN_OR_RETURN(const auto keys, ReadApiKeys(api_key_file));
    options.api_key = keys[0].secret;
  } else if (!token_file.empty()) {
    options.api_key = options.cluster_token;  // A flag counts for more than SHOAL_API_KEY.
  }
  return Client(server.ToString(), options);
}

}  // namespace shoal
