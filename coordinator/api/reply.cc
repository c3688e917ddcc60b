#include "coordinator/api/reply.h"

#include <xxhash.h>

#include <cmath>
#include <numeric>

#include "absl/strings/str_format.h"
#include "absl/time/clock.h"

namespace shoal {
namespace {

// Text is bounded by the context, but logits would fill the coordinator's memory.
constexpr size_t kMaxUnreadLogits = 64 << 20;

}  // namespace

Reply::Reply(const Request& request, const v1::GenerationOptions& options,
             std::optional<ChatSyntax> chat, std::function<void()> on_news, bool streams,
             std::function<void()> cancel, const Surroundings& surroundings)
    : id_(request.id),
      arrival_(request.arrival),
      background_(request.background),
      streams_(streams),
      key_name_(request.key_name),
      options_(options),
      // The same request gives the same ids, and the next turn of its chat gives others.
      call_id_seed_(XXH3_64bits_withSeed(
          request.prompt.data(), request.prompt.size() * sizeof(int32_t), request.sampling.seed())),
      codec_(surroundings.codec),
      metrics_(surroundings.metrics),
      log_(surroundings.log),
      queue_(surroundings.queue),
      cancel_(std::move(cancel)),
      on_news_(std::move(on_news)),
      parser_({options.stop().begin(), options.stop().end()}, std::move(chat), HasFormat(options)) {
  summary_.set_prompt_tokens(request.prompt.size());
  summary_.set_seed(request.sampling.seed());
  if (request.score_prompt) {
    cluster::RowResult first;
    first.set_token(request.prompt[0]);
    Describe(first, /*scored=*/false, *Unread().add_prompt_tokens());
  }
}

v1::GenerateResponse& Reply::Unread() {
  if (!news_.response) news_.response.emplace().set_request_id(id_);
  return *news_.response;
}

void Reply::Describe(const cluster::RowResult& row, bool scored, v1::Token& token) const {
  token.set_id(row.token());
  token.set_piece(std::string(codec_.Piece(row.token())));
  if (scored) token.set_logprob(row.logprob());
  for (int i = 0; i < std::min(row.alternative_tokens_size(), row.alternative_logprobs_size());
       ++i) {
    v1::Alternative& alternative = *token.add_alternatives();
    alternative.set_id(row.alternative_tokens(i));
    alternative.set_logprob(row.alternative_logprobs(i));
    alternative.set_piece(std::string(codec_.Piece(alternative.id())));
  }
  *token.mutable_logits() = row.logits();
}

std::string Reply::CallId(int index) const {
  const uint64_t number = index + 1;
  return absl::StrFormat("call_%016x",
                         XXH3_64bits_withSeed(&number, sizeof(number), call_id_seed_));
}

void Reply::Publish(ParsedOutput output) {
  if (!output.text.empty()) *Unread().mutable_text() += output.text;
  if (!output.reasoning.empty()) *Unread().mutable_reasoning_content() += output.reasoning;
  for (ParsedCall& parsed : output.calls) {
    v1::ToolCall& call = *Unread().add_tool_calls();
    has_call_ = true;
    call.set_id(CallId(parsed.index));
    call.set_name(std::move(parsed.name));
    call.set_arguments_json(std::move(parsed.arguments));
  }
  for (const ParsedCall& piece : output.call_pieces) {
    auto& deltas = *Unread().mutable_tool_call_deltas();
    if (deltas.empty() || deltas.rbegin()->index() != piece.index)
      deltas.Add()->set_index(piece.index);
    *deltas.rbegin()->mutable_arguments_json() += piece.arguments;
    if (piece.name.empty()) continue;
    deltas.rbegin()->set_id(CallId(piece.index));
    deltas.rbegin()->set_name(piece.name);
  }
  if (on_news_ && (streams_ || news_.end) && !std::exchange(told_, true)) on_news_();
}

v1::FinishReason Reply::WhyEnded() const {
  if (!ended_text_ && !parser_.done()) {
    return options_.has_max_tokens() && summary_.completion_tokens() == options_.max_tokens()
               ? v1::FINISH_REASON_MAX_TOKENS
               : v1::FINISH_REASON_CONTEXT_FULL;
  }
  return has_call_                          ? v1::FINISH_REASON_TOOL_CALLS
         : parser_.stop_string() != nullptr ? v1::FINISH_REASON_STOP_STRING
                                            : v1::FINISH_REASON_END_OF_TEXT;
}

bool Reply::EndsText(int32_t token) const {
  return codec_.EndsGeneration(token) && !options_.ignore_eos();
}

void Reply::Defer(std::function<void()> read) {
  queue_.Post([self = shared_from_this(), read = std::move(read)] {
    if (!self->ended_) read();
  });
}

void Reply::OnStart(int cached_tokens) {
  Defer([this, cached_tokens, now = absl::Now()] {
    absl::MutexLock lock(&mutex_);
    summary_.set_cached_tokens(cached_tokens);
    metrics_.CountStart(background_, key_name_, now - arrival_, summary_.prompt_tokens(),
                        cached_tokens);
  });
}

void Reply::OnPreempted() {
  Defer([this] {
    absl::MutexLock lock(&mutex_);
    summary_.set_preemptions(summary_.preemptions() + 1);
    metrics_.CountPreemption(background_);
  });
}

void Reply::OnDrafts(const DraftCounts& counts) {
  Defer([this, counts] {
    absl::MutexLock lock(&mutex_);
    summary_.set_accepted_draft_tokens(summary_.accepted_draft_tokens() + counts.accepted);
    summary_.set_rejected_draft_tokens(summary_.rejected_draft_tokens() + counts.rejected);
  });
}

void Reply::OnPromptToken(const cluster::RowResult& row) {
  Defer([this, row] {
    absl::MutexLock lock(&mutex_);
    Describe(row, /*scored=*/true, *Unread().add_prompt_tokens());
    Publish({});
  });
}

bool Reply::OnToken(const cluster::RowResult& row) {
  const bool overflowed = (unread_logits_ += row.logits_size()) > kMaxUnreadLogits;
  Defer([this, row = row, overflowed, now = absl::Now()] {
    const bool done = ReadToken(row, now);
    if (overflowed) {
      End(absl::ResourceExhaustedError("the client read its logits too slowly"), now);
    } else if (done) {
      cancel_();  // First, so that its KV is free when the client hears of the end.
      End(absl::OkStatus(), now);
    }
  });
  return !EndsText(row.token()) && !overflowed;
}

void Reply::OnEnd(const Outcome& outcome) {
  Defer([this, status = outcome.status, now = absl::Now()] { End(status, now); });
}

bool Reply::ReadToken(const cluster::RowResult& row, absl::Time now) {
  absl::MutexLock lock(&mutex_);
  if (const auto& hidden = row.hidden_state(); !hidden.empty()) {
    const double length =
        std::sqrt(std::inner_product(hidden.begin(), hidden.end(), hidden.begin(), 0.0));
    for (const float value : hidden)
      Unread().add_embedding(length > 0 ? static_cast<float>(value / length) : 0);
    ended_text_ = true;
    return false;
  }
  const bool first = summary_.completion_tokens() == 0;
  metrics_.CountToken(background_, key_name_, first, now - std::exchange(last_token_, now));
  if (first) summary_.set_first_token_seconds(absl::ToDoubleSeconds(now - arrival_));
  summary_.set_completion_tokens(summary_.completion_tokens() + 1);
  Describe(row, options_.logprobs(), *Unread().add_tokens());
  logits_in_news_ += row.logits_size();
  ended_text_ = EndsText(row.token());
  ParsedOutput output;
  if (!ended_text_)
    parser_.Append(codec_.Piece(row.token()), codec_.IsControl(row.token()), output);
  Publish(std::move(output));
  return parser_.done();
}

void Reply::End(const absl::Status& status, absl::Time now) {
  ended_ = true;
  absl::MutexLock lock(&mutex_);
  summary_.set_total_seconds(absl::ToDoubleSeconds(now - arrival_));
  if (status.ok()) {
    ParsedOutput output;
    parser_.Finish(/*cut_short=*/!ended_text_ && !parser_.done(), output);
    Publish(std::move(output));
    summary_.set_finish_reason(WhyEnded());
    if (parser_.stop_string() != nullptr) summary_.set_stop_string(*parser_.stop_string());
    *Unread().mutable_summary() = summary_;
  }
  metrics_.CountEnd(background_, key_name_, status, absl::Seconds(summary_.total_seconds()));
  log_.Info("request ", id_, " ended after ", summary_.completion_tokens(), " tokens: ",
            status.ok() ? v1::FinishReason_Name(summary_.finish_reason()) : status.ToString(), "; ",
            summary_.cached_tokens(), " of its prompt were cached");
  news_.end = status;
  Publish({});
}

void Reply::Silence() {
  absl::MutexLock lock(&mutex_);
  on_news_ = nullptr;
}

Generation::News Reply::Take() {
  absl::MutexLock lock(&mutex_);
  told_ = false;
  unread_logits_ -= std::exchange(logits_in_news_, 0);
  return {std::exchange(news_.response, std::nullopt), news_.end, parser_.reasoning_tokens()};
}

}  // namespace shoal
