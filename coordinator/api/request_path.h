#ifndef SHOAL_COORDINATOR_API_REQUEST_PATH_H_
#define SHOAL_COORDINATOR_API_REQUEST_PATH_H_

#include <cstdint>
#include <functional>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "absl/time/clock.h"
#include "coordinator/output/reply_format.h"
#include "model/vision/picture.h"
#include "shoal/v1/inference.pb.h"

namespace shoal {

class Coordinator;
class Logger;
class Metrics;
class TextCodec;
struct ServedModel;

// The most that one request may hold, however it arrives; and the most of that besides pictures.
inline constexpr size_t kMaxRequestBytes = 64 << 20;
inline constexpr size_t kMaxTextBytes = 8 << 20;

inline bool HasFormat(const v1::GenerationOptions& options) {
  return options.format().kind_case() != v1::OutputFormat::KIND_NOT_SET;
}

struct Prompt {
  std::vector<int32_t> tokens;
  std::optional<ChatSyntax> chat;
  bool ends_in_tool_result = false;
  Pictures pictures;
};

struct StartOptions {
  bool background = false;  // See Request::background.
  // Called when Take() has something new, and then not again until it has been called. It runs on
  // any thread, perhaps before Start() returns, and holds up other replies: it may only wake
  // whoever takes the news. It is never called once the Generation is destroyed.
  std::function<void()> on_news;
  std::string key_name;  // See Request::key_name.
  bool streams = true;   // If not, `on_news` is called only for the end.
};

// A request under way. Destroying it cancels the request and frees its KV. Neither that nor Take()
// may happen under a lock that `on_news` takes.
class Generation {
 public:
  struct News {
    std::optional<v1::GenerateResponse> response;  // All that has come since the last Take().
    std::optional<absl::Status> end;               // If OK, the last response had the summary.
    int reasoning_tokens = 0;                      // So far, with their tags.
  };

  virtual ~Generation() = default;
  // Does not wait.
  virtual News Take() = 0;
};

// The one way from a client's request to the scheduler: gRPC, HTTP and batch jobs all take it.
// Thread-safe. No call waits for the cluster, but a long prompt takes time to encode, and a picture
// to decode. The errors are those of inference.proto. It must outlive its generations.
class RequestPath {
 public:
  static std::unique_ptr<RequestPath> Create(const ServedModel& model, Coordinator& coordinator,
                                             Metrics& metrics, const Logger& log);
  virtual ~RequestPath() = default;

  // These stop, with OUT_OF_RANGE, as soon as the prompt is far beyond the context.
  virtual absl::StatusOr<Prompt> Encode(const v1::GenerateRequest& request) const = 0;
  // Many templates write the date into the prompt.
  virtual absl::StatusOr<Prompt> EncodeAt(absl::Time now, const v1::ChatRequest& request) const = 0;
  absl::StatusOr<Prompt> Encode(const v1::ChatRequest& request) const {
    return EncodeAt(absl::Now(), request);
  }

  // What `options` leave out is the model's.
  // Until the first plan has set the context, a request is held back for up to kWaitForWorkers, and
  // a refusal may come as its end.
  virtual absl::StatusOr<std::unique_ptr<Generation>> Start(Prompt prompt,
                                                            const v1::GenerationOptions& options,
                                                            StartOptions start) = 0;
  // For a v1::GenerateRequest or a v1::ChatRequest.
  template <typename Message>
  absl::StatusOr<std::unique_ptr<Generation>> Start(const Message& request, StartOptions start) {
    absl::StatusOr<Prompt> prompt = Encode(request);
    if (!prompt.ok()) return prompt.status();
    return Start(*std::move(prompt), request.options(), std::move(start));
  }

  // Fails for an embedding model, whose generations give only an embedding.
  virtual absl::Status CheckWritesText() const = 0;
  virtual int open_generations() const = 0;

  // The context does not limit these.
  virtual absl::StatusOr<std::vector<int32_t>> Tokenize(const v1::ChatRequest& request) const = 0;
  virtual absl::StatusOr<std::vector<int32_t>> Tokenize(
      const v1::TokenizeRequest& request) const = 0;
  virtual absl::StatusOr<std::string> Detokenize(std::span<const int32_t> ids) const = 0;
  virtual v1::ModelInfo Describe() const = 0;
  virtual const v1::ModelDefaults& defaults() const = 0;
  virtual const TextCodec& codec() const = 0;
};

}  // namespace shoal

#endif  // SHOAL_COORDINATOR_API_REQUEST_PATH_H_
