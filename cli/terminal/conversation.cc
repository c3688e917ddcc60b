#include "cli/terminal/conversation.h"

#include <algorithm>
#include <iostream>
#include <utility>

#include "absl/strings/str_cat.h"
#include "cli/terminal/reply_printer.h"
#include "common/status_macros.h"

namespace shoal {
namespace {

// About what a template puts around a question and its answer.
constexpr int kMarkerTokens = 12;

v1::ChatMessage MakeMessage(const char* role, const std::string& content) {
  v1::ChatMessage message;
  message.set_role(role);
  message.set_content(content);
  return message;
}

}  // namespace

absl::Status Conversation::Ask(const std::string& prompt, const RequestFlags& flags,
                               const CallOptions& call) {
  SHOAL_ASSIGN_OR_RETURN(const v1::GenerationOptions options, flags.Options());
  ReplyPrinter printer(flags.json());
  const auto finish = [&](const absl::StatusOr<v1::GenerateResponse>& reply) {
    SHOAL_RETURN_IF_ERROR(printer.Finish(reply.ok() ? &*reply : nullptr));
    return reply.status();
  };
  if (flags.raw()) {
    v1::GenerateRequest request;
    request.set_text(prompt);
    *request.mutable_options() = options;
    return finish(client_.Generate(
        request, [&](const v1::GenerateResponse& piece) { return printer.Print(piece); }, call));
  }

  Turn turn{.question = MakeMessage("user", prompt), .answer = MakeMessage("assistant", "")};
  turn.question.mutable_images()->Add(flags.images().begin(), flags.images().end());
  SHOAL_ASSIGN_OR_RETURN(size_t skipped, TurnsToDrop(prompt, options, call));
  const auto on_piece = [&](const v1::GenerateResponse& piece) {
    // Not before, so that a message which is refused costs no turns.
    if (skipped > 0) {
      std::cerr << "[the context is full: dropped the oldest " << skipped << " of " << turns_.size()
                << " turns]\n";
      Drop(std::exchange(skipped, 0));
    }
    turn.answer.mutable_content()->append(piece.text());
    turn.answer.mutable_reasoning_content()->append(piece.reasoning_content());
    return printer.Print(piece);
  };
  absl::StatusOr<v1::GenerateResponse> reply;
  for (;;) {
    v1::ChatRequest request = Request(turn.question, skipped, flags);
    *request.mutable_options() = options;
    reply = client_.Chat(request, on_piece, call);
    if (!absl::IsOutOfRange(reply.status()) || skipped == turns_.size()) break;
    skipped += (turns_.size() - skipped + 1) / 2;  // The estimate was too low.
  }

  if (reply.ok() || (absl::IsCancelled(reply.status()) && !turn.answer.content().empty())) {
    turns_.push_back(std::move(turn));
    ++turns_taken_;
  }
  if (reply.ok()) {
    counted_tokens_ = reply->summary().prompt_tokens();
    counted_turns_ = turns_.size();
  }
  return finish(reply);
}

v1::ChatRequest Conversation::Request(const v1::ChatMessage& question, size_t skipped,
                                      const RequestFlags& flags) const {
  v1::ChatRequest request;
  if (flags.system()) *request.add_messages() = MakeMessage("system", *flags.system());
  for (size_t i = skipped; i < turns_.size(); ++i) {
    *request.add_messages() = turns_[i].question;
    *request.add_messages() = turns_[i].answer;
  }
  *request.add_messages() = question;
  request.set_template_kwargs_json(flags.template_kwargs());
  return request;
}

absl::StatusOr<size_t> Conversation::TurnsToDrop(const std::string& prompt,
                                                 const v1::GenerationOptions& options,
                                                 const CallOptions& call) const {
  if (turns_.empty()) return 0;
  SHOAL_ASSIGN_OR_RETURN(const v1::ModelInfo model, client_.GetModelInfo(call));
  if (model.context() == 0) return 0;  // It has no plan yet.

  // Only the server knows the template, so start from its last count. Most templates leave out the
  // reasoning of earlier turns.
  std::string uncounted = prompt;
  for (size_t i = counted_turns_; i < turns_.size(); ++i)
    absl::StrAppend(&uncounted, turns_[i].question.content(), turns_[i].answer.content());
  if (counted_turns_ > 0) uncounted += turns_[counted_turns_ - 1].answer.content();
  SHOAL_ASSIGN_OR_RETURN(int tokens, CountTokens(uncounted, call));
  tokens += counted_tokens_;

  int room = model.context() / 4;
  if (options.has_max_tokens()) room = std::min(room, options.max_tokens());
  if (tokens + room <= model.context()) return 0;
  // After a drop the whole prompt is read again, so make room for several turns at once.
  size_t dropped = 0;
  for (; dropped < turns_.size() && tokens > model.context() / 2; ++dropped) {
    const Turn& turn = turns_[dropped];
    SHOAL_ASSIGN_OR_RETURN(const int freed,
                           CountTokens(turn.question.content() + turn.answer.content(), call));
    tokens -= freed;
  }
  return dropped;
}

absl::StatusOr<int> Conversation::CountTokens(const std::string& text,
                                              const CallOptions& call) const {
  v1::TokenizeRequest request;
  request.set_text(text);
  SHOAL_ASSIGN_OR_RETURN(const v1::TokenizeResponse response, client_.Tokenize(request, call));
  return response.ids_size() + kMarkerTokens;
}

void Conversation::Drop(size_t turns) {
  turns_.erase(turns_.begin(), turns_.begin() + turns);
  counted_tokens_ = 0;
  counted_turns_ = 0;
}

}  // namespace shoal
