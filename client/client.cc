#include "client/client.h"

#include "client/connection.h"
#include "client/reply_follower.h"
#include "common/random.h"
#include "rpc/transport.h"
#include "shoal/v1/inference.grpc.pb.h"

namespace shoal {
namespace {

using Stub = v1::Inference::Stub;
using AdminStub = v1::Admin::Stub;

constexpr char kCancelled[] = "the request was cancelled";
constexpr int kSeedShift = 11;  // JSON holds 53 bits exactly.

bool HasNews(const v1::GenerateResponse& response) {
  return !response.text().empty() || !response.reasoning_content().empty() ||
         response.has_summary() ||
         response.tokens_size() + response.prompt_tokens_size() + response.tool_calls_size() +
                 response.tool_call_deltas_size() + response.embedding_size() >
             0;
}

// `Connection` is a parameter because its name is private.
template <typename Connection, typename Method, typename Request>
absl::StatusOr<v1::GenerateResponse> Reply(Connection& connection, Method method, Request request,
                                           const Client::OnResponse& on_response,
                                           const CallOptions& call) {
  SHOAL_RETURN_IF_ERROR(CheckText(request));
  // With a seed, a repetition gives the same reply, so a broken stream can go on.
  v1::SamplingParams& sampling = *request.mutable_options()->mutable_sampling();
  if (!sampling.has_fallback_seed()) sampling.set_fallback_seed(RandomId() >> kSeedShift);
  ReplyFollower follower;
  bool delivered = false;
  absl::Status ended;  // By this side.
  const auto read = [&](typename Connection::Attempt& attempt) {
    Stub stub(attempt.channel);
    if (!on_response) attempt.context.AddMetadata(kWholeReplyKey, "1");
    const auto reader = (stub.*method)(&attempt.context, request);
    follower.Rewind(delivered);
    for (v1::GenerateResponse response; reader->Read(&response);) {
      if (call.stop.stop_requested()) ended.Update(absl::CancelledError(kCancelled));
      if (ended.ok() && !follower.TakeNews(response))
        ended = absl::DataLossError(
            "the stream broke, and the reply came out differently when it was repeated");
      if (ended.ok() && on_response && HasNews(response)) {
        delivered = attempt.progressed = true;
        if (!on_response(response)) ended = absl::CancelledError(kCancelled);
      }
      if (!ended.ok()) attempt.context.TryCancel();
    }
    const grpc::Status status = reader->Finish();
    return ended.ok() ? status : grpc::Status();
  };
  SHOAL_RETURN_IF_ERROR(
      connection.Run(Connection::Kind::kReply, {call, absl::InfiniteDuration()}, read));
  SHOAL_RETURN_IF_ERROR(ended);
  return follower.Whole();
}

}  // namespace

Client::Client(const std::string& server, const ClientOptions& options)
    : connection_(std::make_shared<Connection>(server, options)) {}

absl::StatusOr<v1::GenerateResponse> Client::Generate(const v1::GenerateRequest& request,
                                                      const OnResponse& on_response,
                                                      const CallOptions& call) const {
  return Reply(*connection_, &Stub::Generate, request, on_response, call);
}

absl::StatusOr<v1::GenerateResponse> Client::Chat(const v1::ChatRequest& request,
                                                  const OnResponse& on_response,
                                                  const CallOptions& call) const {
  return Reply(*connection_, &Stub::Chat, request, on_response, call);
}

absl::StatusOr<v1::TokenizeResponse> Client::Tokenize(const v1::TokenizeRequest& request,
                                                      const CallOptions& call) const {
  return connection_->Call(Connection::Kind::kRead, &Stub::Tokenize, request, call);
}

absl::StatusOr<v1::DetokenizeResponse> Client::Detokenize(const v1::DetokenizeRequest& request,
                                                          const CallOptions& call) const {
  return connection_->Call(Connection::Kind::kRead, &Stub::Detokenize, request, call);
}

absl::StatusOr<v1::ModelInfo> Client::GetModelInfo(const CallOptions& call) const {
  return connection_->Call(Connection::Kind::kRead, &Stub::GetModelInfo, v1::GetModelInfoRequest(),
                           call);
}

absl::StatusOr<v1::ClusterStatus> Client::GetClusterStatus(const CallOptions& call) const {
  return connection_->Call(Connection::Kind::kRead, &Stub::GetClusterStatus,
                           v1::GetClusterStatusRequest(), call);
}

absl::StatusOr<v1::RebalanceResponse> Client::Rebalance(const CallOptions& call) const {
  return connection_->Call(Connection::Kind::kAdmin, &AdminStub::Rebalance, v1::RebalanceRequest(),
                           call);
}

absl::StatusOr<v1::DrainResponse> Client::Drain(const v1::DrainRequest& request,
                                                const CallOptions& call) const {
  return connection_->Call(Connection::Kind::kAdmin, &AdminStub::Drain, request, call);
}

absl::StatusOr<v1::UnquarantineResponse> Client::Unquarantine(
    const v1::UnquarantineRequest& request, const CallOptions& call) const {
  return connection_->Call(Connection::Kind::kAdmin, &AdminStub::Unquarantine, request, call);
}

}  // namespace shoal
