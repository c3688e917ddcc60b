#include "common/address.h"

#include <netdb.h>
#include <sys/socket.h>

#include <array>
#include <memory>

#include "absl/strings/numbers.h"
#include "absl/strings/str_cat.h"
#include "common/file.h"
#include "common/status_macros.h"

namespace shoal {
namespace {

using Resolved = std::unique_ptr<addrinfo, void (*)(addrinfo*)>;

absl::StatusOr<Resolved> Resolve(const Address& address, int socket_type) {
  const addrinfo hints{.ai_socktype = socket_type};
  addrinfo* found = nullptr;
  const int error =
      getaddrinfo(address.host.c_str(), absl::StrCat(address.port).c_str(), &hints, &found);
  if (error != 0) {
    return absl::UnavailableError(
        absl::StrCat("cannot resolve ", address.host, ": ", gai_strerror(error)));
  }
  return Resolved(found, freeaddrinfo);
}

UniqueFd SocketFor(const addrinfo& info) {
  return UniqueFd(socket(info.ai_family, info.ai_socktype | SOCK_CLOEXEC, 0));
}

}  // namespace

std::string Address::ToString() const {
  const bool ipv6 = host.find(':') != std::string::npos;
  return absl::StrCat(ipv6 ? "[" : "", host, ipv6 ? "]:" : ":", port);
}

absl::StatusOr<Address> ParseAddress(const std::string& text) {
  const size_t colon = text.rfind(':');
  Address address{text.substr(0, colon)};
  const bool bracketed = address.host.starts_with('[') && address.host.ends_with(']');
  if (bracketed) address.host = address.host.substr(1, address.host.size() - 2);
  if (colon == std::string::npos || address.host.empty() ||
      address.host.find_first_of(bracketed ? "/ " : "/ :") != std::string::npos ||
      !absl::SimpleAtoi(text.substr(colon + 1), &address.port) || address.port < 0 ||
      address.port > 65535) {
    return absl::InvalidArgumentError(
        absl::StrCat("'", text, "' is not an address; write HOST:PORT, like 127.0.0.1:7400"));
  }
  return address;
}

absl::Status CheckCanListen(const Address& address) {
  SHOAL_ASSIGN_OR_RETURN(const Resolved resolved, Resolve(address, SOCK_STREAM));
  absl::Status status;
  bool bound = false;
  for (const addrinfo* info = resolved.get(); info != nullptr; info = info->ai_next) {
    const UniqueFd fd = SocketFor(*info);
    const int on = 1;
    if (fd.valid() && setsockopt(fd.get(), SOL_SOCKET, SO_REUSEADDR, &on, sizeof(on)) == 0 &&
        bind(fd.get(), info->ai_addr, info->ai_addrlen) == 0) {
      bound = true;
      continue;
    }
    const bool taken = errno == EADDRINUSE;
    status = ErrnoError(absl::StrCat("cannot listen on ", address.ToString()));
    if (taken) return status;
  }
  // A name may also resolve to a family that this host lacks.
  return bound ? absl::OkStatus() : status;
}

absl::StatusOr<std::string> LocalHostToward(const Address& peer) {
  SHOAL_ASSIGN_OR_RETURN(const Resolved resolved, Resolve(peer, SOCK_DGRAM));
  for (const addrinfo* info = resolved.get(); info != nullptr; info = info->ai_next) {
    const UniqueFd fd = SocketFor(*info);
    sockaddr_storage storage{};
    auto* local = reinterpret_cast<sockaddr*>(&storage);
    socklen_t size = sizeof(storage);
    std::array<char, NI_MAXHOST> host{};
    if (fd.valid() && connect(fd.get(), info->ai_addr, info->ai_addrlen) == 0 &&
        getsockname(fd.get(), local, &size) == 0 &&
        getnameinfo(local, size, host.data(), host.size(), nullptr, 0, NI_NUMERICHOST) == 0) {
      return std::string(host.data());
    }
  }
  return absl::UnavailableError(absl::StrCat("no route to ", peer.ToString()));
}

Address Reachable(Address address, const std::string& host) {
  if (address.is_wildcard()) address.host = host;
  return address;
}

}  // namespace shoal
