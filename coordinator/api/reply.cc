#include "coordinator/api/reply.h"

#include <xxhash.h>

#include "absl/strings/str_format.h"
#include "absl/time/clock.h"

namespace shoal {
namespace {

// Text is bounded by the context, but logits would fill the coordinator's memory.
constexpr size_t kMaxUnreadLogits = 64 << 20;

}  // namespace

Reply::Reply(const Request& request, const v1::GenerationOptions& options,
             std::optional<ChatSyntax> chat, std::function<void()> on_news,
             const Surroundings& surroundings)
    : id_(request.id),
      arrival_(request.arrival),
      background_(request.background),
      options_(options),
      // The same request gives the same ids, and the next turn of its chat gives others.
      call_id_seed_(XXH3_64bits_withSeed(
          request.prompt.data(), request.prompt.size() * sizeof(int32_t), request.sampling.seed())),
      codec_(surroundings.codec),
      metrics_(surroundings.metrics),
      log_(surroundings.log),
      on_news_(std::move(on_news)),
      parser_({options.stop().begin(), options.stop().end()}, std::move(chat)) {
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

void Reply::Publish(OutputParser::Output output) {
  if (!output.text.empty()) *Unread().mutable_text() += output.text;
  if (!output.reasoning.empty()) *Unread().mutable_reasoning_content() += output.reasoning;
  for (ParsedCall& parsed : output.calls) {
    v1::ToolCall& call = *Unread().add_tool_calls();
    ++calls_;
    call.set_id(absl::StrFormat("call_%016x",
                                XXH3_64bits_withSeed(&calls_, sizeof(calls_), call_id_seed_)));
    call.set_name(std::move(parsed.name));
    call.set_arguments_json(std::move(parsed.arguments));
  }
  if (on_news_ && !std::exchange(told_, true)) on_news_();
}

v1::FinishReason Reply::WhyEnded() const {
  if (!ended_text_ && !parser_.done()) {
    return options_.has_max_tokens() && summary_.completion_tokens() == options_.max_tokens()
               ? v1::FINISH_REASON_MAX_TOKENS
               : v1::FINISH_REASON_CONTEXT_FULL;
  }
  return calls_ > 0                  ? v1::FINISH_REASON_TOOL_CALLS
         : parser_.met_stop_string() ? v1::FINISH_REASON_STOP_STRING
                                     : v1::FINISH_REASON_END_OF_TEXT;
}

void Reply::OnStart(int cached_tokens) {
  absl::MutexLock lock(&mutex_);
  metrics_.CountStart(background_, absl::Now() - arrival_, summary_.prompt_tokens(), cached_tokens);
}

void Reply::OnPreempted() { metrics_.CountPreemption(background_); }

void Reply::OnPromptToken(const cluster::RowResult& row) {
  absl::MutexLock lock(&mutex_);
  Describe(row, /*scored=*/true, *Unread().add_prompt_tokens());
  Publish({});
}

bool Reply::OnToken(const cluster::RowResult& row) {
  absl::MutexLock lock(&mutex_);
  const absl::Time now = absl::Now();
  const bool first = summary_.completion_tokens() == 0;
  metrics_.CountToken(background_, first, now - std::exchange(last_token_, now));
  if (first) summary_.set_first_token_seconds(absl::ToDoubleSeconds(now - arrival_));
  summary_.set_completion_tokens(summary_.completion_tokens() + 1);
  Describe(row, options_.logprobs(), *Unread().add_tokens());
  unread_logits_ += row.logits_size();
  ended_text_ = codec_.EndsGeneration(row.token()) && !options_.ignore_eos();
  OutputParser::Output output;
  if (!ended_text_)
    parser_.Append(codec_.Piece(row.token()), codec_.IsControl(row.token()), output);
  Publish(std::move(output));
  overflowed_ = unread_logits_ > kMaxUnreadLogits;
  return !ended_text_ && !parser_.done() && !overflowed_;
}

void Reply::OnEnd(const Outcome& outcome) {
  absl::MutexLock lock(&mutex_);
  absl::Status status = outcome.status;
  if (status.ok() && overflowed_) {
    status = absl::ResourceExhaustedError("the client read its logits too slowly");
  }
  summary_.set_cached_tokens(outcome.cached_tokens);
  summary_.set_preemptions(outcome.preemptions);
  summary_.set_total_seconds(absl::ToDoubleSeconds(absl::Now() - arrival_));
  if (status.ok()) {
    OutputParser::Output output;
    parser_.Finish(/*cut_short=*/!ended_text_ && !parser_.done(), output);
    Publish(std::move(output));
    summary_.set_finish_reason(WhyEnded());
    *Unread().mutable_summary() = summary_;
  }
  metrics_.CountEnd(background_, status, absl::Seconds(summary_.total_seconds()));
  log_.Info("request ", id_, " ended after ", summary_.completion_tokens(), " tokens: ",
            status.ok() ? v1::FinishReason_Name(summary_.finish_reason()) : status.ToString());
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
  unread_logits_ = 0;
  return {std::exchange(news_.response, std::nullopt), news_.end, parser_.reasoning_tokens()};
}

}  // namespace shoal
