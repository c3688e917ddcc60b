#include "coordinator/reply.h"

#include "absl/time/clock.h"

namespace shoal {
namespace {

// Text is bounded by the context, but logits would fill the coordinator's memory.
constexpr size_t kMaxUnreadLogits = 64 << 20;

}  // namespace

Reply::Reply(const Request& request, const v1::GenerationOptions& options, const TextCodec& codec,
             Metrics& metrics, const Logger& log)
    : id_(request.id),
      arrival_(request.arrival),
      options_(options),
      codec_(codec),
      metrics_(metrics),
      log_(log),
      text_({options.stop().begin(), options.stop().end()}) {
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

void Reply::OnPromptToken(const cluster::RowResult& row) {
  absl::MutexLock lock(&mutex_);
  Describe(row, /*scored=*/true, *Unread().add_prompt_tokens());
}

bool Reply::OnToken(const cluster::RowResult& row) {
  metrics_.CountToken();
  absl::MutexLock lock(&mutex_);
  if (summary_.completion_tokens() == 0) {
    summary_.set_first_token_seconds(absl::ToDoubleSeconds(absl::Now() - arrival_));
  }
  summary_.set_completion_tokens(summary_.completion_tokens() + 1);
  Describe(row, options_.logprobs(), *Unread().add_tokens());
  unread_logits_ += row.logits_size();
  ended_text_ = codec_.EndsGeneration(row.token()) && !options_.ignore_eos();
  if (!ended_text_ && !codec_.IsControl(row.token())) {
    *Unread().mutable_text() += text_.Append(codec_.Piece(row.token()));
  }
  overflowed_ = unread_logits_ > kMaxUnreadLogits;
  return !ended_text_ && !text_.stopped() && !overflowed_;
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
    *Unread().mutable_text() += text_.Finish();
    const bool counted_out =
        options_.has_max_tokens() && summary_.completion_tokens() == options_.max_tokens();
    summary_.set_finish_reason(text_.stopped() ? v1::FINISH_REASON_STOP_STRING
                               : ended_text_   ? v1::FINISH_REASON_END_OF_TEXT
                               : counted_out   ? v1::FINISH_REASON_MAX_TOKENS
                                               : v1::FINISH_REASON_CONTEXT_FULL);
    *Unread().mutable_summary() = summary_;
  }
  metrics_.CountRequest(status, summary_);
  log_.Info("request ", id_, " ended after ", summary_.completion_tokens(), " tokens: ",
            status.ok() ? v1::FinishReason_Name(summary_.finish_reason()) : status.ToString());
  news_.end = status;
}

Reply::News Reply::Take(absl::Duration timeout) {
  absl::MutexLock lock(&mutex_);
  mutex_.AwaitWithTimeout(absl::Condition(this, &Reply::HasNews), timeout);
  unread_logits_ = 0;
  return {std::exchange(news_.response, std::nullopt), news_.end};
}

}  // namespace shoal
