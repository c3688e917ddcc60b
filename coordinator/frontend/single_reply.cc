#include "coordinator/frontend/single_reply.h"

#include "absl/time/clock.h"
#include "common/status_macros.h"

namespace shoal {
namespace {

class SingleReply final : public Exchange {
 public:
  SingleReply(std::unique_ptr<Generation> generation, bool stream,
              std::unique_ptr<ReplyWriter> writer)
      : generation_(std::move(generation)), stream_(stream), writer_(std::move(writer)) {}

  bool streams() const override { return stream_; }

  std::optional<absl::StatusOr<std::string>> TakeReply() override {
    const Generation::News news = generation_->Take();
    if (news.response) AppendResponse(*news.response, whole_);
    whole_.clear_tokens();
    if (!news.end) return std::nullopt;
    if (!news.end->ok()) return absl::StatusOr<std::string>(*news.end);
    for (const v1::ToolCall& call : whole_.tool_calls()) {
      v1::ToolCallDelta& delta = *whole_.add_tool_call_deltas();
      delta.set_id(call.id());
      delta.set_name(call.name());
      delta.set_arguments_json(call.arguments_json());
    }
    Events unused;
    writer_->Add(whole_, news.reasoning_tokens, unused);
    return writer_->Whole();
  }

  Chunks TakeChunks() override {
    const Generation::News news = generation_->Take();
    Chunks chunks{.end = news.end};
    if (news.response) writer_->Add(*news.response, news.reasoning_tokens, chunks.json);
    return chunks;
  }

  std::string ChunkOf(const Error& error, Api api) override { return writer_->EventOf(error, api); }

 private:
  const std::unique_ptr<Generation> generation_;
  const bool stream_;
  const std::unique_ptr<ReplyWriter> writer_;
  v1::GenerateResponse whole_;
};

}  // namespace

void BlockWriter::Add(const v1::GenerateResponse& response, int reasoning_tokens, Events& events) {
  summary_ = response.summary();
  reasoning_tokens_ = reasoning_tokens;
  if (!std::exchange(began_, true)) Begin(events);
  const auto note_whole = [&] {
    if (blocks_.empty()) return;
    for (const v1::ToolCall& call : response.tool_calls())
      blocks_.back().whole |= call.id() == blocks_.back().call_id;
  };
  const auto open = [&](Block block) {
    note_whole();
    if (!blocks_.empty()) Close(events);
    blocks_.push_back(std::move(block));
    Open(events);
  };
  const auto extend = [&](Block::Kind kind, const std::string& piece) {
    if (piece.empty()) return;
    if (blocks_.empty() || blocks_.back().kind != kind) open({kind});
    blocks_.back().text += piece;
    Extend(piece, events);
  };
  // Only the first piece can belong to a call that is already open.
  for (const v1::ToolCallDelta& delta : response.tool_call_deltas()) {
    if (delta.id().empty()) extend(Block::Kind::kCall, delta.arguments_json());
  }
  extend(Block::Kind::kReasoning, response.reasoning_content());
  extend(Block::Kind::kText, response.text());
  for (const v1::ToolCallDelta& delta : response.tool_call_deltas()) {
    if (delta.id().empty()) continue;
    open({.kind = Block::Kind::kCall, .call_id = delta.id(), .name = delta.name(), .whole = false});
    extend(Block::Kind::kCall, delta.arguments_json());
  }
  note_whole();
  if (!response.has_summary()) return;
  ending_ = true;
  if (!blocks_.empty()) Close(events);
  End(events);
}

StartedExchange StartSingleReply(RequestPath& path,
                                 std::variant<v1::ChatRequest, v1::GenerateRequest> request,
                                 bool stream, std::unique_ptr<ReplyWriter> writer,
                                 const ExchangeOptions& options) {
  SHOAL_RETURN_IF_ERROR(CheckCanWrite(path, stream, options));
  const auto* chat = std::get_if<v1::ChatRequest>(&request);
  SHOAL_ASSIGN_OR_RETURN(
      Prompt prompt, chat != nullptr ? path.EncodeAt(options.created.value_or(absl::Now()), *chat)
                                     : path.Encode(std::get<v1::GenerateRequest>(request)));
  v1::GenerationOptions& settings =
      *std::visit([](auto& one) { return one.mutable_options(); }, request);
  settings.set_request_id(options.id);
  if (options.default_seed) settings.mutable_sampling()->set_fallback_seed(*options.default_seed);
  StartOptions start = options.start;
  start.streams = stream;
  SHOAL_ASSIGN_OR_RETURN(std::unique_ptr<Generation> generation,
                         path.Start(std::move(prompt), settings, std::move(start)));
  return std::make_unique<SingleReply>(std::move(generation), stream, std::move(writer));
}

}  // namespace shoal
