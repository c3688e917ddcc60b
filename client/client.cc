#include "client/client.h"

#include <grpcpp/channel.h>

#include <tuple>

#include "common/status_macros.h"
#include "common/utf8.h"
#include "proto/transport.h"
#include "shoal/v1/inference.grpc.pb.h"

namespace shoal {
namespace {

using Stub = v1::Inference::Stub;

constexpr std::chrono::seconds kUnaryTimeout(30);

// Protocol Buffers would refuse it with no word of why.
absl::Status CheckText(const std::string& text) {
  return IsValidUtf8(text) ? absl::OkStatus()
                           : absl::InvalidArgumentError("the text is not valid UTF-8");
}

absl::Status CheckText(const v1::GenerationOptions& options) {
  for (const std::string& stop : options.stop()) SHOAL_RETURN_IF_ERROR(CheckText(stop));
  return CheckText(options.request_id());
}

}  // namespace

class Client::Connection {
 public:
  explicit Connection(const std::string& server)
      : server_(server), channel_(ConnectTo(server)), stubs_(channel_, channel_) {}

  template <typename Service, typename Request, typename Response>
  absl::StatusOr<Response> Call(grpc::Status (Service::*method)(grpc::ClientContext*,
                                                                const Request&, Response*),
                                const Request& request) {
    grpc::ClientContext context;
    context.set_deadline(std::chrono::system_clock::now() + kUnaryTimeout);
    Response response;
    SHOAL_RETURN_IF_ERROR(
        Explain((std::get<Service>(stubs_).*method)(&context, request, &response)));
    return response;
  }

  template <typename Method, typename Request>
  absl::StatusOr<v1::GenerateResponse> Stream(Method method, const Request& request,
                                              const OnResponse& on_response) {
    SHOAL_RETURN_IF_ERROR(CheckText(request.options()));
    grpc::ClientContext context;
    const auto reader = (std::get<Stub>(stubs_).*method)(&context, request);
    v1::GenerateResponse whole;
    std::string text;
    std::string reasoning;
    bool cancelled = false;
    for (v1::GenerateResponse response; reader->Read(&response);) {
      if (cancelled) continue;
      text += response.text();
      reasoning += response.reasoning_content();
      whole.MergeFrom(response);
      cancelled = on_response && !on_response(response);
      if (cancelled) context.TryCancel();
    }
    const grpc::Status status = reader->Finish();
    if (cancelled) return absl::CancelledError("the request was cancelled");
    SHOAL_RETURN_IF_ERROR(Explain(status));
    whole.set_text(std::move(text));
    whole.set_reasoning_content(std::move(reasoning));
    return whole;
  }

 private:
  absl::Status Explain(const grpc::Status& status) const {
    if (status.error_code() == grpc::StatusCode::UNAVAILABLE &&
        channel_->GetState(/*try_to_connect=*/false) != GRPC_CHANNEL_READY) {
      return WithContext(FromGrpc(status), "cannot reach a cluster at " + server_);
    }
    return FromGrpc(status);
  }

  std::string server_;
  std::shared_ptr<grpc::Channel> channel_;
  std::tuple<Stub, v1::Admin::Stub> stubs_;
};

Client::Client(const std::string& server) : connection_(std::make_shared<Connection>(server)) {}

absl::StatusOr<v1::GenerateResponse> Client::Generate(const v1::GenerateRequest& request,
                                                      const OnResponse& on_response) const {
  SHOAL_RETURN_IF_ERROR(CheckText(request.text()));
  return connection_->Stream(&Stub::Generate, request, on_response);
}

absl::StatusOr<v1::GenerateResponse> Client::Chat(const v1::ChatRequest& request,
                                                  const OnResponse& on_response) const {
  SHOAL_RETURN_IF_ERROR(CheckText(request.template_kwargs_json()));
  SHOAL_RETURN_IF_ERROR(CheckText(request.tools_json()));
  for (const v1::ChatMessage& message : request.messages()) {
    SHOAL_RETURN_IF_ERROR(CheckText(message.role()));
    SHOAL_RETURN_IF_ERROR(CheckText(message.content()));
  }
  return connection_->Stream(&Stub::Chat, request, on_response);
}

absl::StatusOr<v1::TokenizeResponse> Client::Tokenize(const v1::TokenizeRequest& request) const {
  SHOAL_RETURN_IF_ERROR(CheckText(request.text()));
  return connection_->Call(&Stub::Tokenize, request);
}

absl::StatusOr<v1::DetokenizeResponse> Client::Detokenize(
    const v1::DetokenizeRequest& request) const {
  return connection_->Call(&Stub::Detokenize, request);
}

absl::StatusOr<v1::ModelInfo> Client::GetModelInfo() const {
  return connection_->Call(&Stub::GetModelInfo, v1::GetModelInfoRequest());
}

absl::StatusOr<v1::ClusterStatus> Client::GetClusterStatus() const {
  return connection_->Call(&Stub::GetClusterStatus, v1::GetClusterStatusRequest());
}

absl::StatusOr<v1::RebalanceResponse> Client::Rebalance() const {
  return connection_->Call(&v1::Admin::Stub::Rebalance, v1::RebalanceRequest());
}

absl::StatusOr<v1::DrainResponse> Client::Drain(const v1::DrainRequest& request) const {
  SHOAL_RETURN_IF_ERROR(CheckText(request.worker()));
  return connection_->Call(&v1::Admin::Stub::Drain, request);
}

absl::StatusOr<v1::UnquarantineResponse> Client::Unquarantine(const v1::UnquarantineRequest& request) const {
  SHOAL_RETURN_IF_ERROR(CheckText(request.worker()));
  return connection_->Call(&v1::Admin::Stub::Unquarantine, request);
}


}  // namespace shoal
