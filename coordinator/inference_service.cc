#include "coordinator/inference_service.h"

#include "absl/cleanup/cleanup.h"
#include "absl/time/clock.h"
#include "common/status_macros.h"
#include "common/utf8.h"
#include "coordinator/reply.h"
#include "coordinator/request_check.h"
#include "proto/transport.h"
#include "shoal/v1/inference.grpc.pb.h"

namespace shoal {
namespace {

using Writer = grpc::ServerWriter<v1::GenerateResponse>;
using Tokens = absl::StatusOr<std::vector<int32_t>>;

// A synchronous handler can only ask whether its client has gone.
constexpr absl::Duration kCancelCheckPeriod = absl::Milliseconds(10);

class InferenceService final : public v1::Inference::Service {
 public:
  InferenceService(const ServedModel& model, Coordinator& coordinator, Metrics& metrics,
                   const Logger& log)
      : model_(model), coordinator_(coordinator), metrics_(metrics), log_(log) {}

  grpc::Status Generate(grpc::ServerContext* context, const v1::GenerateRequest* request,
                        Writer* writer) override {
    const auto& ids = request->tokens().ids();
    Tokens prompt = request->has_text() ? model_.text.Encode(request->text(), {.add_bos = true})
                                        : std::vector<int32_t>(ids.begin(), ids.end());
    return ToGrpc(Answer(std::move(prompt), request->options(), *context, *writer));
  }

  grpc::Status Chat(grpc::ServerContext* context, const v1::ChatRequest* request,
                    Writer* writer) override {
    if (request->messages().empty()) {
      return {grpc::StatusCode::INVALID_ARGUMENT, "the chat has no messages"};
    }
    shoal::Chat chat{.template_kwargs_json = request->template_kwargs_json(), .now = absl::Now()};
    for (const v1::ChatMessage& message : request->messages()) {
      chat.messages.push_back({message.role(), message.content()});
    }
    return ToGrpc(Answer(model_.text.EncodeChat(chat), request->options(), *context, *writer));
  }

  grpc::Status Tokenize(grpc::ServerContext* /*context*/, const v1::TokenizeRequest* request,
                        v1::TokenizeResponse* response) override {
    const Tokens ids = model_.text.Encode(request->text(), {.add_bos = request->add_bos()});
    if (ids.ok()) response->mutable_ids()->Add(ids->begin(), ids->end());
    return ToGrpc(ids.status());
  }

  grpc::Status GetModelInfo(grpc::ServerContext* /*context*/,
                            const v1::GetModelInfoRequest* /*request*/,
                            v1::ModelInfo* info) override {
    const ModelSpec& spec = model_.spec;
    info->set_name(ToValidUtf8(spec.name));
    info->set_architecture(spec.architecture);
    info->set_layers(spec.layers.size());
    info->set_width(spec.width);
    info->set_vocab(spec.vocab);
    if (const MoeSpec* moe = spec.first_moe()) {
      info->set_experts(moe->experts.size());
      info->set_experts_per_token(moe->routing.top_k);
    }
    info->set_max_context(spec.max_context);
    info->set_context(coordinator_.context().value_or(0));
    info->set_kv_type(model_.options.plan.kv_type == KvType::kF16 ? "f16" : "q8_0");
    info->set_has_chat_template(model_.text.has_chat_template());
    info->set_system_fingerprint(coordinator_.fingerprint());
    return grpc::Status::OK;
  }

  grpc::Status GetClusterStatus(grpc::ServerContext* /*context*/,
                                const v1::GetClusterStatusRequest* /*request*/,
                                v1::ClusterStatus* status) override {
    *status = coordinator_.Status();
    return grpc::Status::OK;
  }

 private:
  absl::StatusOr<int> AwaitContext(const grpc::ServerContext& call) const {
    for (const absl::Time deadline = absl::Now() + kWaitForWorkers;;
         absl::SleepFor(kCancelCheckPeriod)) {
      absl::StatusOr<int> context = coordinator_.context();
      if (context.ok() || call.IsCancelled() || absl::Now() > deadline) return context;
    }
  }

  absl::Status Answer(Tokens prompt, const v1::GenerationOptions& options,
                      grpc::ServerContext& context, Writer& writer) {
    SHOAL_RETURN_IF_ERROR(prompt.status());
    SHOAL_ASSIGN_OR_RETURN(const int limit, AwaitContext(context));
    SHOAL_ASSIGN_OR_RETURN(Request request,
                           CheckRequest(*std::move(prompt), options, model_.spec.vocab, limit));
    const auto reply = std::make_shared<Reply>(request, options, model_.text, metrics_, log_);
    request.observer = reply;
    SHOAL_ASSIGN_OR_RETURN(const uint64_t ticket, coordinator_.Submit(std::move(request)));
    const absl::Cleanup cancel_if_unfinished = [&] { coordinator_.Cancel(ticket); };
    while (!context.IsCancelled()) {
      Reply::News news = reply->Take(kCancelCheckPeriod);
      if (news.response) {
        if (news.response->has_summary()) {
          news.response->mutable_summary()->set_system_fingerprint(coordinator_.fingerprint());
        }
        if (!writer.Write(*news.response)) break;
      }
      if (news.end) return *news.end;
    }
    return absl::CancelledError("the client has gone");
  }

  const ServedModel& model_;
  Coordinator& coordinator_;
  Metrics& metrics_;
  const Logger& log_;
};

}  // namespace

std::unique_ptr<grpc::Service> MakeInferenceService(const ServedModel& model,
                                                    Coordinator& coordinator, Metrics& metrics,
                                                    const Logger& log) {
  return std::make_unique<InferenceService>(model, coordinator, metrics, log);
}

}  // namespace shoal
