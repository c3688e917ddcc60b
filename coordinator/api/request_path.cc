#include "coordinator/api/request_path.h"

#include <algorithm>
#include <atomic>
#include <deque>

#include "absl/time/clock.h"
#include "common/status_macros.h"
#include "common/utf8.h"
#include "common/watchdog.h"
#include "coordinator/api/chat_prompt.h"
#include "coordinator/api/heap_trimmer.h"
#include "coordinator/api/model_defaults.h"
#include "coordinator/api/reply.h"
#include "coordinator/api/request_check.h"
#include "coordinator/coordinator.h"
#include "coordinator/frontend/error.h"
#include "coordinator/grammar/grammar_engine.h"
#include "coordinator/grammar/reply_grammar.h"

namespace shoal {
namespace {

constexpr size_t kMaxHeldBack = 1024;
constexpr absl::Duration kHeldBackPeriod = absl::Milliseconds(100);
// A prompt of up to twice the context, or up to this, is counted to its end: clients shorten it by
// the number in the refusal.
constexpr size_t kAlwaysCounted = 8192;

absl::Status CheckSize(const google::protobuf::Message& request, size_t picture_bytes = 0) {
  const size_t size = request.ByteSizeLong();
  if (size > kMaxRequestBytes) {
    return absl::InvalidArgumentError(
        absl::StrCat("the request has ", size, " bytes, but the limit is ", kMaxRequestBytes));
  }
  if (size - picture_bytes <= kMaxTextBytes) return absl::OkStatus();
  return Blame(absl::InvalidArgumentError(absl::StrCat("the request has ", size - picture_bytes,
                                                       " bytes, but the limit is ", kMaxTextBytes,
                                                       " besides pictures")),
               "", kTooLarge);
}

size_t PictureBytes(const v1::ChatRequest& request) {
  size_t bytes = 0;
  for (const v1::ChatMessage& message : request.messages()) {
    for (const v1::Image& image : message.images()) bytes += image.data().size();
  }
  return bytes;
}

// A request's place at the coordinator, from before it has one until it is given up.
class Submission {
 public:
  Submission(Coordinator& coordinator, absl::Time arrival)
      : coordinator_(coordinator), arrival_(arrival) {}

  void Hold(Request request) {
    absl::MutexLock lock(&mutex_);
    request_ = std::move(request);
  }

  absl::Time arrival() const { return arrival_; }

  bool waiting() {
    absl::MutexLock lock(&mutex_);
    return request_.has_value();
  }

  absl::Status Submit(const absl::StatusOr<int>& context) {
    absl::MutexLock lock(&mutex_);
    std::optional<Request> request = std::exchange(request_, std::nullopt);
    if (!request) return absl::OkStatus();
    SHOAL_RETURN_IF_ERROR(context.status());
    SHOAL_RETURN_IF_ERROR(FitContext(*request, *context));
    SHOAL_ASSIGN_OR_RETURN(ticket_, coordinator_.Submit(*std::move(request)));
    return absl::OkStatus();
  }

  void Cancel() {
    absl::MutexLock lock(&mutex_);
    request_.reset();
    if (ticket_) coordinator_.Cancel(*ticket_);
  }

 private:
  Coordinator& coordinator_;
  const absl::Time arrival_;
  absl::Mutex mutex_;
  std::optional<Request> request_ ABSL_GUARDED_BY(mutex_);
  std::optional<uint64_t> ticket_ ABSL_GUARDED_BY(mutex_);
};

struct Started {
  std::shared_ptr<Reply> reply;
  std::shared_ptr<Submission> submission;
};

class RunningGeneration final : public Generation {
 public:
  RunningGeneration(const Coordinator& coordinator, Started started, std::atomic<int>& open)
      : coordinator_(coordinator), started_(std::move(started)), open_(open) {
    ++open_;
  }

  ~RunningGeneration() override {
    started_.reply->Silence();
    if (!ended_) started_.submission->Cancel();
    --open_;
  }

  News Take() override {
    News news = started_.reply->Take();
    ended_ = news.end.has_value();
    if (news.response && news.response->has_summary()) {
      news.response->mutable_summary()->set_system_fingerprint(coordinator_.fingerprint());
    }
    return news;
  }

 private:
  const Coordinator& coordinator_;
  const Started started_;
  std::atomic<int>& open_;
  bool ended_ = false;
};

class ClusterPath final : public RequestPath {
 public:
  ClusterPath(const ServedModel& model, Coordinator& coordinator, Metrics& metrics,
              const Logger& log)
      : model_(model),
        coordinator_(coordinator),
        metrics_(metrics),
        log_(log),
        prompter_(model.text, model.defaults, model.options.tool_format),
        grammars_(model.text, model.spec.vocab, prompter_.formats(),
                  [&coordinator](uint64_t ticket, absl::StatusOr<MaskAnswer> mask) {
                    mask.ok() ? coordinator.SetMask(ticket, *std::move(mask))
                              : coordinator.Cancel(ticket, mask.status());
                  }),
        ticker_(kHeldBackPeriod, [this] { ReviewHeldBack(); }) {
    for (const std::string& sentence : model.defaults.not_applied()) log.Warning(sentence);
  }

  absl::StatusOr<Prompt> Encode(const v1::GenerateRequest& request) const override {
    SHOAL_RETURN_IF_ERROR(CheckSize(request));
    return EncodeForContext([&](size_t most_tokens) -> absl::StatusOr<Prompt> {
      Prompt prompt{{request.tokens().ids().begin(), request.tokens().ids().end()}};
      if (request.has_text()) {
        SHOAL_ASSIGN_OR_RETURN(
            prompt.tokens,
            model_.text.Encode(request.text(), {.add_bos = true,
                                                .add_closing_token = model_.spec.embeds,
                                                .most_tokens = most_tokens}));
      }
      return prompt;
    });
  }

  absl::StatusOr<Prompt> EncodeAt(absl::Time now, const v1::ChatRequest& request) const override {
    SHOAL_RETURN_IF_ERROR(CheckWritesText());
    SHOAL_RETURN_IF_ERROR(CheckSize(request, PictureBytes(request)));
    SHOAL_ASSIGN_OR_RETURN(ChatPictures pictures, ChatPictures::Measure(request, model_.spec));
    SHOAL_ASSIGN_OR_RETURN(Prompt prompt, EncodeForContext(
                                              [&](size_t most_tokens) {
                                                return prompter_.Encode(request, now, most_tokens,
                                                                        pictures);
                                              },
                                              pictures.tokens()));
    SHOAL_ASSIGN_OR_RETURN(prompt.pictures, pictures.Decode(pictures_));
    return prompt;
  }

  absl::StatusOr<std::unique_ptr<Generation>> Start(Prompt prompt,
                                                    const v1::GenerationOptions& given,
                                                    StartOptions start) override {
    v1::GenerationOptions options = WithDefaults(given, model_.defaults);
    if (model_.spec.embeds) options.set_max_tokens(1);
    SHOAL_ASSIGN_OR_RETURN(std::vector<std::string> grammars,
                           GrammarsFor(options.format(), prompt.chat));
    if (!grammars.empty() && options.ignore_eos()) {
      return absl::InvalidArgumentError(
          "ignore_eos cannot go with a format, or with a strict or forced tool");
    }
    if (HasFormat(options) || (prompt.chat && prompt.chat->requires_call)) {
      if (!given.stop().empty())
        return absl::InvalidArgumentError(
            "a stop string could cut a format or a forced call short; leave it out");
      options.clear_stop();
    }
    const absl::StatusOr<int> context = coordinator_.context();
    SHOAL_ASSIGN_OR_RETURN(Request request,
                           CheckRequest(std::move(prompt.tokens), options, model_.spec.vocab,
                                        context.value_or(model_.spec.max_context)));
    request.sampling.set_hidden_state(model_.spec.embeds);
    if (!grammars.empty()) request.masker = grammars_.MaskerFor(std::move(grammars));
    request.background = start.background;
    request.key_name = start.key_name;
    request.ends_in_tool_result = prompt.ends_in_tool_result;
    request.pictures = std::move(prompt.pictures);
    Started started{.submission = std::make_shared<Submission>(coordinator_, request.arrival)};
    // Weak, since the submission holds the reply until it is submitted.
    const auto cancel = [weak = std::weak_ptr(started.submission)] {
      if (const std::shared_ptr<Submission> submission = weak.lock()) submission->Cancel();
    };
    request.observer = started.reply = std::make_shared<Reply>(
        request, options, std::move(prompt.chat), std::move(start.on_news), start.streams, cancel,
        Reply::Surroundings{model_.text, metrics_, log_, replies_});
    started.submission->Hold(std::move(request));
    const absl::Status taken =
        context.ok() ? started.submission->Submit(context) : HoldBack(started, start.background);
    if (absl::IsResourceExhausted(taken)) metrics_.CountRefusal(start.key_name);
    SHOAL_RETURN_IF_ERROR(taken);
    return std::make_unique<RunningGeneration>(coordinator_, std::move(started), open_);
  }

  absl::Status CheckWritesText() const override {
    if (!model_.spec.embeds) return absl::OkStatus();
    return absl::InvalidArgumentError(
        "this is an embedding model, which writes no text; use /v1/embeddings");
  }

  int open_generations() const override { return open_; }

  absl::StatusOr<std::vector<int32_t>> Tokenize(const v1::ChatRequest& request) const override {
    SHOAL_RETURN_IF_ERROR(CheckSize(request, PictureBytes(request)));
    SHOAL_ASSIGN_OR_RETURN(ChatPictures pictures, ChatPictures::Measure(request, model_.spec));
    SHOAL_ASSIGN_OR_RETURN(Prompt prompt,
                           prompter_.Encode(request, absl::Now(), kAnyTokens, pictures));
    return std::move(prompt.tokens);
  }

  absl::StatusOr<std::vector<int32_t>> Tokenize(const v1::TokenizeRequest& request) const override {
    SHOAL_RETURN_IF_ERROR(CheckSize(request));
    return model_.text.Encode(request.text(), {.add_bos = request.add_bos()});
  }

  absl::StatusOr<std::string> Detokenize(std::span<const int32_t> ids) const override {
    size_t size = 0;
    for (const int32_t id : ids) {
      SHOAL_RETURN_IF_ERROR(CheckToken("the list", id, model_.spec.vocab));
      size += model_.text.Piece(id).size();
    }
    if (size > kMaxTextBytes) {
      return absl::InvalidArgumentError(
          absl::StrCat("the text would have ", size, " bytes, but the limit is ", kMaxTextBytes));
    }
    return ToValidUtf8(model_.text.Decode(ids));
  }

  v1::ModelInfo Describe() const override {
    const ModelSpec& spec = model_.spec;
    v1::ModelInfo info;
    info.set_name(ToValidUtf8(spec.name));
    info.set_architecture(spec.architecture);
    info.set_layers(spec.layers.size());
    info.set_width(spec.width);
    info.set_vocab(spec.vocab);
    if (const MoeSpec* moe = spec.first_moe()) {
      info.set_experts(moe->experts.size());
      info.set_experts_per_token(moe->routing.top_k);
    }
    info.set_max_context(spec.max_context);
    info.set_context(coordinator_.context().value_or(0));
    info.set_kv_type(model_.options.plan.kv_type == KvType::kF16 ? "f16" : "q8_0");
    info.set_has_chat_template(model_.text.has_chat_template());
    info.set_system_fingerprint(coordinator_.fingerprint());
    info.set_embeds(model_.spec.embeds);
    if (prompter_.takes_tools()) info.set_tool_format(std::string(prompter_.formats()[0].name));
    info.set_thinks(prompter_.thinks());
    info.set_sees(spec.tower != nullptr);
    return info;
  }

  const v1::ModelDefaults& defaults() const override { return model_.defaults; }
  const TextCodec& codec() const override { return model_.text; }

 private:
  absl::StatusOr<Prompt> EncodeForContext(
      absl::FunctionRef<absl::StatusOr<Prompt>(size_t most_tokens)> encode,
      size_t picture_tokens = 0) const {
    const size_t context = coordinator_.context().value_or(model_.spec.max_context);
    const size_t counted = std::max(2 * context, kAlwaysCounted);
    absl::StatusOr<Prompt> prompt = encode(counted);
    if (absl::IsOutOfRange(prompt.status())) {
      return PromptTooLong(counted, /*exact=*/false, context, picture_tokens);
    }
    if (prompt.ok() && prompt->tokens.size() > context) {
      return PromptTooLong(prompt->tokens.size(), /*exact=*/true, context, picture_tokens);
    }
    return prompt;
  }

  absl::Status HoldBack(const Started& started, bool background) {
    absl::MutexLock lock(&mutex_);
    if (!background && held_back_.size() >= kMaxHeldBack) {
      return absl::ResourceExhaustedError(
          absl::StrCat(kMaxHeldBack, " requests are already waiting for the cluster to start"));
    }
    held_back_.push_back(started);
    return absl::OkStatus();
  }

  void ReviewHeldBack() {
    absl::MutexLock lock(&mutex_);
    if (held_back_.empty()) return;
    const absl::StatusOr<int> context = coordinator_.context();
    const absl::Time now = absl::Now();
    for (const auto& [reply, submission] : held_back_) {
      if (!context.ok() && now - submission->arrival() <= kWaitForWorkers) continue;
      if (absl::Status refusal = submission->Submit(context); !refusal.ok()) {
        reply->OnEnd({std::move(refusal)});
      }
    }
    std::erase_if(held_back_, [](const Started& held) { return !held.submission->waiting(); });
  }

  const ServedModel& model_;
  Coordinator& coordinator_;
  Metrics& metrics_;
  const Logger& log_;
  const ChatPrompter prompter_;
  mutable PictureStore pictures_{model_.spec.tower ? model_.spec.tower->sizing : PictureSizing(),
                                 {}};
  const HeapTrimmer trimmer_;
  TaskQueue replies_;
  GrammarEngine grammars_;  // After the replies, which it can end.
  std::atomic<int> open_ = 0;

  absl::Mutex mutex_;
  std::deque<Started> held_back_ ABSL_GUARDED_BY(mutex_);
  Watchdog ticker_;
};

}  // namespace

std::unique_ptr<RequestPath> RequestPath::Create(const ServedModel& model, Coordinator& coordinator,
                                                 Metrics& metrics, const Logger& log) {
  return std::make_unique<ClusterPath>(model, coordinator, metrics, log);
}

}  // namespace shoal
