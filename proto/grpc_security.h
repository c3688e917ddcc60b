#ifndef SHOAL_PROTO_GRPC_SECURITY_H_
#define SHOAL_PROTO_GRPC_SECURITY_H_

#include <memory>
#include <optional>

#include "proto/access.h"

namespace grpc {
class ChannelCredentials;
class ServerCredentials;
}  // namespace grpc

namespace shoal {

std::shared_ptr<grpc::ChannelCredentials> MakeChannelCredentials(
    const std::optional<CallerTls>& tls);

// They judge each call by its headers, before any message is read or any handler runs. A method
// that is not known to be for others is for members.
std::shared_ptr<grpc::ServerCredentials> MakeServerCredentials(const Access& access);

}  // namespace shoal

#endif  // SHOAL_PROTO_GRPC_SECURITY_H_
