// /v1/chat/completions and /v1/completions.

#include <deque>

#include "absl/time/clock.h"
#include "common/random.h"
#include "common/status_macros.h"
#include "coordinator/frontend/error.h"
#include "coordinator/frontend/json_writer.h"
#include "coordinator/openai/choice_writer.h"
#include "coordinator/openai/endpoints.h"
#include "coordinator/openai/request.h"

namespace shoal::openai {
namespace {

// As in OpenAI's API, unless the model has a limit of its own.
constexpr int kDefaultCompletionTokens = 16;
// Each choice keeps its own copy of its prompt.
constexpr size_t kMaxPromptTokensInAll = 1 << 24;
// A reply that does not stream is held until its end.
constexpr size_t kMaxHeldLogprobs = 1 << 21;

size_t CountLogprobs(const v1::GenerateResponse& response) {
  size_t count = 0;
  for (const auto* tokens : {&response.prompt_tokens(), &response.tokens()}) {
    for (const v1::Token& token : *tokens) {
      if (token.has_logprob()) count += 1 + token.alternatives_size();
    }
  }
  return count;
}

class RunningExchange final : public Exchange {
 public:
  RunningExchange(RequestPath& path, Ask ask, const ExchangeOptions& options)
      : path_(path),
        ask_(std::move(ask)),
        options_(options),
        created_(options.created.value_or(absl::Now())) {}

  absl::Status StartChoices() {
    std::vector<Prompt> prompts;
    if (ask_.chat) {
      SHOAL_ASSIGN_OR_RETURN(
          prompts.emplace_back(),
          path_.EncodeAt(created_, *std::exchange(ask_.chat, v1::ChatRequest())));
      if (ask_.return_token_ids) chat_prompt_ids_ = JsonArray(prompts[0].tokens);
    }
    for (const v1::GenerateRequest& request : std::exchange(ask_.prompts, {})) {
      SHOAL_ASSIGN_OR_RETURN(prompts.emplace_back(), path_.Encode(request));
      SHOAL_ASSIGN_OR_RETURN(echoes_.emplace_back(), EchoOf(request, prompts.back()));
    }
    size_t tokens = 0;
    for (const Prompt& prompt : prompts) tokens += prompt.tokens.size() * ask_.n;
    if (tokens > kMaxPromptTokensInAll) {
      return absl::InvalidArgumentError(
          absl::StrCat("the prompts have ", tokens,
                       " tokens over all the choices, but the limit is ", kMaxPromptTokensInAll));
    }

    v1::GenerationOptions options = ask_.options;
    if (!ask_.chat && !options.has_max_tokens() && !path_.defaults().has_max_tokens()) {
      options.set_max_tokens(kDefaultCompletionTokens);
    }
    StartOptions start = options_.start;
    // Logprobs are counted against their limit as they come.
    start.streams = streams() || options.logprobs() || options.prompt_logprobs();
    const uint64_t seed = FirstSeed();
    const size_t count = prompts.size() * ask_.n;
    for (size_t index = 0; index < count; ++index) {
      // A prompt gets the same choices among others as alone.
      options.mutable_sampling()->set_seed(seed + index % ask_.n);
      options.set_request_id(count == 1 ? options_.id : absl::StrCat(options_.id, "/", index));
      SHOAL_ASSIGN_OR_RETURN(std::unique_ptr<Generation> generation,
                             path_.Start(prompts[index / ask_.n], options, start));
      choices_.push_back({std::move(generation),
                          ask_.chat ? ChoiceWriter::ForChat(ask_, index)
                                    : ChoiceWriter::ForCompletion(
                                          ask_, index, echoes_[index / ask_.n], path_.codec())});
    }
    return absl::OkStatus();
  }

  absl::Status Explain(const absl::Status& status) const {
    return absl::IsOutOfRange(status) ? Blame(status, ask_.chat ? "messages" : "prompt") : status;
  }

  bool streams() const override { return ask_.stream; }
  size_t choices() const override { return choices_.size(); }

  std::optional<absl::StatusOr<std::string>> TakeReply() override {
    const std::optional<absl::Status> end =
        TakeNews([this](Choice& choice, const v1::GenerateResponse& response) {
          held_logprobs_ += CountLogprobs(response);
          AppendResponse(response, choice.whole);
          if (!ask_.options.logprobs() && !ask_.return_token_ids) choice.whole.clear_tokens();
        });
    if (held_logprobs_ > kMaxHeldLogprobs) {
      return absl::StatusOr<std::string>(absl::InvalidArgumentError(
          absl::StrCat("the reply would list more than ", kMaxHeldLogprobs,
                       " logprobs; ask for fewer, or stream")));
    }
    if (!end) return std::nullopt;
    if (!end->ok()) return absl::StatusOr<std::string>(*end);
    std::vector<std::string> choices;
    choices.reserve(choices_.size());
    for (Choice& choice : choices_) {
      choices.push_back(std::move(choice.writer->Write(std::exchange(choice.whole, {}))[0]));
    }
    JsonObject reply = Envelope(choices).Add("usage", Usage());
    if (!chat_prompt_ids_.empty()) reply.Add("prompt_token_ids", chat_prompt_ids_);
    return reply.json();
  }

  Chunks TakeChunks() override {
    Chunks chunks;
    chunks.end = TakeNews([&](Choice& choice, const v1::GenerateResponse& response) {
      for (std::string& entry : choice.writer->Write(response)) {
        JsonObject chunk = Envelope({std::move(entry)});
        if (ask_.include_usage) chunk.Add("usage", "null");
        if (!std::exchange(choice.began, true) && !chat_prompt_ids_.empty()) {
          chunk.Add("prompt_token_ids", chat_prompt_ids_);
        }
        chunks.json.push_back(chunk.json());
      }
    });
    if (chunks.end && chunks.end->ok() && ask_.include_usage) {
      chunks.json.push_back(Envelope({}).Add("usage", Usage()).json());
    }
    return chunks;
  }

 private:
  struct Choice {
    std::unique_ptr<Generation> generation;  // Until it ends.
    std::unique_ptr<ChoiceWriter> writer;
    v1::GenerateResponse whole;  // Unless it streams.
    v1::Summary summary;
    int reasoning_tokens = 0;
    bool began = false;  // It has had a chunk.
  };

  absl::StatusOr<ChoiceWriter::Echo> EchoOf(const v1::GenerateRequest& request,
                                            const Prompt& prompt) const {
    if (!ask_.echo) {
      return ask_.return_token_ids ? ChoiceWriter::Echo{.tokens = prompt.tokens}
                                   : ChoiceWriter::Echo();
    }
    ChoiceWriter::Echo echo{request.text(), prompt.tokens};
    if (!request.has_text()) {
      SHOAL_ASSIGN_OR_RETURN(echo.text, path_.Detokenize(prompt.tokens));
    }
    return echo;
  }

  uint64_t FirstSeed() const {
    if (ask_.options.sampling().has_seed()) return ask_.options.sampling().seed();
    if (path_.defaults().has_seed() && !ask_.random_seed) return path_.defaults().seed();
    return options_.default_seed.value_or(RandomId());
  }

  // Gives the end, once every choice has ended or one has failed.
  std::optional<absl::Status> TakeNews(
      const std::function<void(Choice&, const v1::GenerateResponse&)>& take) {
    bool running = false;
    for (Choice& choice : choices_) {
      if (!choice.generation) continue;
      const Generation::News news = choice.generation->Take();
      choice.reasoning_tokens = news.reasoning_tokens;
      if (news.response) {
        choice.summary = news.response->summary();
        take(choice, *news.response);
      }
      if (news.end && !news.end->ok()) return Explain(*news.end);
      if (news.end) choice.generation.reset();
      running |= !news.end;
    }
    return running ? std::nullopt : std::optional(absl::OkStatus());
  }

  JsonObject Envelope(const std::vector<std::string>& choices) {
    // Only once there are tokens is the fingerprint sure to be known.
    if (!model_) model_ = path_.Describe();
    const char* object = !ask_.chat    ? "text_completion"
                         : ask_.stream ? "chat.completion.chunk"
                                       : "chat.completion";
    return JsonObject()
        .AddText("id", absl::StrCat(ask_.chat ? "chatcmpl-" : "cmpl-", options_.id))
        .AddText("object", object)
        .Add("created", absl::ToUnixSeconds(created_))
        .AddText("model", model_->name())
        .AddText("system_fingerprint", model_->system_fingerprint())
        .Add("choices", JsonArray(choices));
  }

  std::string Usage() const {
    int64_t prompt = 0;
    int64_t cached = 0;
    int64_t completion = 0;
    int64_t reasoning = 0;
    int64_t accepted = 0;
    int64_t rejected = 0;
    for (size_t index = 0; index < choices_.size(); ++index) {
      const v1::Summary& summary = choices_[index].summary;
      completion += summary.completion_tokens();
      reasoning += choices_[index].reasoning_tokens;
      accepted += summary.accepted_draft_tokens();
      rejected += summary.rejected_draft_tokens();
      if (index % ask_.n != 0) continue;
      prompt += summary.prompt_tokens();
      cached += summary.cached_tokens();
    }
    return JsonObject()
        .Add("prompt_tokens", prompt)
        .Add("completion_tokens", completion)
        .Add("total_tokens", prompt + completion)
        .Add("prompt_tokens_details", JsonObject().Add("cached_tokens", cached).json())
        .Add("completion_tokens_details", JsonObject()
                                              .Add("reasoning_tokens", reasoning)
                                              .Add("accepted_prediction_tokens", accepted)
                                              .Add("rejected_prediction_tokens", rejected)
                                              .json())
        .json();
  }

  RequestPath& path_;
  Ask ask_;  // Without its prompts, once they are encoded.
  const ExchangeOptions options_;
  const absl::Time created_;
  std::optional<v1::ModelInfo> model_;
  // If they are asked for. As in vLLM, a chat has them beside its choices, a completion in each.
  std::string chat_prompt_ids_;
  std::deque<ChoiceWriter::Echo> echoes_;
  std::vector<Choice> choices_;
  size_t held_logprobs_ = 0;
};

StartedExchange Start(RequestPath& path, absl::StatusOr<Ask> ask, const ExchangeOptions& options) {
  SHOAL_RETURN_IF_ERROR(ask.status());
  SHOAL_RETURN_IF_ERROR(CheckCanWrite(path, ask->stream, options));
  auto exchange = std::make_unique<RunningExchange>(path, *std::move(ask), options);
  SHOAL_RETURN_IF_ERROR(exchange->Explain(exchange->StartChoices()));
  return exchange;
}

}  // namespace

StartedExchange StartChat(RequestPath& path, absl::string_view json,
                          const ExchangeOptions& options) {
  return Start(path, ReadChatBody(json), options);
}

StartedExchange StartCompletion(RequestPath& path, absl::string_view json,
                                const ExchangeOptions& options) {
  return Start(path, ReadCompletionBody(json), options);
}

}  // namespace shoal::openai
