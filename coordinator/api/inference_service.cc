#include "coordinator/api/inference_service.h"

#include "common/status_macros.h"
#include "rpc/grpc_security.h"
#include "rpc/transport.h"
#include "shoal/v1/inference.grpc.pb.h"

namespace shoal {
namespace {

using Writer = grpc::ServerWriter<v1::GenerateResponse>;

// A synchronous handler can only ask whether its client has gone.
constexpr absl::Duration kCancelCheckPeriod = absl::Milliseconds(10);
// Between the responses to a caller that wants only the whole reply.
constexpr absl::Duration kWholeReplyPeriod = absl::Milliseconds(100);

class InferenceService final : public v1::Inference::Service {
 public:
  InferenceService(RequestPath& path, const Coordinator& coordinator, Access access)
      : path_(path), coordinator_(coordinator), access_(std::move(access)) {}

  grpc::Status Generate(grpc::ServerContext* context, const v1::GenerateRequest* request,
                        Writer* writer) override {
    return ToGrpc(Answer(*request, *context, *writer));
  }

  grpc::Status Chat(grpc::ServerContext* context, const v1::ChatRequest* request,
                    Writer* writer) override {
    return ToGrpc(Answer(*request, *context, *writer));
  }

  grpc::Status Tokenize(grpc::ServerContext* /*context*/, const v1::TokenizeRequest* request,
                        v1::TokenizeResponse* response) override {
    const absl::StatusOr<std::vector<int32_t>> ids = path_.Tokenize(*request);
    if (ids.ok()) response->mutable_ids()->Add(ids->begin(), ids->end());
    return ToGrpc(ids.status());
  }

  grpc::Status Detokenize(grpc::ServerContext* /*context*/, const v1::DetokenizeRequest* request,
                          v1::DetokenizeResponse* response) override {
    const absl::StatusOr<std::string> text =
        path_.Detokenize(std::span(request->ids().data(), request->ids_size()));
    if (text.ok()) response->set_text(*text);
    return ToGrpc(text.status());
  }

  grpc::Status GetModelInfo(grpc::ServerContext* /*context*/,
                            const v1::GetModelInfoRequest* /*request*/,
                            v1::ModelInfo* info) override {
    *info = path_.Describe();
    return grpc::Status::OK;
  }

  grpc::Status GetClusterStatus(grpc::ServerContext* /*context*/,
                                const v1::GetClusterStatusRequest* /*request*/,
                                v1::ClusterStatus* status) override {
    *status = coordinator_.Status();
    *status->mutable_defaults() = path_.defaults();
    status->mutable_warnings()->MergeFrom(path_.defaults().not_applied());
    return grpc::Status::OK;
  }

 private:
  template <typename Message>
  absl::Status Answer(const Message& request, grpc::ServerContext& context, Writer& writer) {
    SHOAL_ASSIGN_OR_RETURN(const Principal client, IdentifyClient(access_, context));
    const bool streams = !context.client_metadata().contains(kWholeReplyKey);
    absl::Mutex mutex;
    bool has_news = false;
    const auto on_news = [&] {
      absl::MutexLock lock(&mutex);
      has_news = true;
    };
    SHOAL_ASSIGN_OR_RETURN(
        const std::unique_ptr<Generation> generation,
        path_.Start(request,
                    {.on_news = on_news, .key_name = client.key_name, .streams = streams}));
    while (!context.IsCancelled()) {
      {
        absl::MutexLock lock(&mutex);
        mutex.AwaitWithTimeout(absl::Condition(&has_news),
                               streams ? kCancelCheckPeriod : kWholeReplyPeriod);
        has_news = false;
      }
      const Generation::News news = generation->Take();
      if (news.response && !writer.Write(*news.response)) break;
      if (news.end) return *news.end;
    }
    return absl::CancelledError("the client has gone");
  }

  RequestPath& path_;
  const Coordinator& coordinator_;
  const Access access_;
};

}  // namespace

std::unique_ptr<grpc::Service> MakeInferenceService(RequestPath& path,
                                                    const Coordinator& coordinator,
                                                    const Access& access) {
  return std::make_unique<InferenceService>(path, coordinator, access);
}

}  // namespace shoal
