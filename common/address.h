#ifndef SHOAL_COMMON_ADDRESS_H_
#define SHOAL_COMMON_ADDRESS_H_

#include <string>

#include "absl/status/statusor.h"

namespace shoal {

struct Address {
  std::string host;  // An IPv6 address has no brackets here.
  int port = 0;

  std::string ToString() const;
  bool is_wildcard() const { return host == "0.0.0.0" || host == "::"; }
};

// Reads HOST:PORT or [IPV6]:PORT.
absl::StatusOr<Address> ParseAddress(const std::string& text);

// Fails, with the system's reason, if a server could not listen there now.
absl::Status CheckCanListen(const Address& address);

// This host's address on the route to `peer`. Nothing is sent.
absl::StatusOr<std::string> LocalHostToward(const Address& peer);

// Where to reach a server on `host` that listens on `address`, which may be a wildcard.
Address Reachable(Address address, const std::string& host = "127.0.0.1");

}  // namespace shoal

#endif  // SHOAL_COMMON_ADDRESS_H_
