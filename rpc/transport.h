#ifndef SHOAL_RPC_TRANSPORT_H_
#define SHOAL_RPC_TRANSPORT_H_

#include <memory>
#include <string>

#include "absl/status/statusor.h"
#include "absl/time/time.h"
#include "rpc/access.h"

namespace grpc {
class Channel;
class ClientContext;
class Status;
}  // namespace grpc

// gRPC, set up the same way in every process.
namespace shoal {

// A worker that has nothing else to say says so this often.
inline constexpr absl::Duration kHeartbeat = absl::Seconds(2);
// One that says nothing for this long is taken to be frozen.
inline constexpr absl::Duration kSilenceLimit = absl::Seconds(9);
// For the first message of a stream.
inline constexpr absl::Duration kGreetingTimeout = absl::Seconds(15);
// Room for a full step's logits.
inline constexpr int kMaxMessageBytes = 512 << 20;
// The metadata of a call whose reply is wanted only whole. It comes in fewer pieces.
inline constexpr char kWholeReplyKey[] = "shoal-whole-reply";

// A connection of its own, which notices within seconds if the other side freezes. A worker gives
// the host name of its `coordinators`, which a certificate must then have whatever the address.
std::shared_ptr<grpc::Channel> ConnectTo(const std::string& address,
                                         const Credentials& credentials = {},
                                         const std::string& coordinators = "");

// Has the call show the secret, if there is one.
void Authorize(grpc::ClientContext& context, const Credentials& credentials);

// A failed call's status. If it could not connect for a fault in either side's TLS settings, that
// is FAILED_PRECONDITION and names the fault; if for a wrong token, UNAUTHENTICATED. Finding out
// can take a second.
absl::Status ExplainFailure(const grpc::Status& status, const std::string& address,
                            const Credentials& credentials);

absl::Status FromGrpc(const grpc::Status& status);
grpc::Status ToGrpc(const absl::Status& status);

// gRPC logs failures that Shoal reports better itself. Setting GRPC_VERBOSITY brings them back.
void SilenceGrpcLog();

}  // namespace shoal

#endif  // SHOAL_RPC_TRANSPORT_H_
