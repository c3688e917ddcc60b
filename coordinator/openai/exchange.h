#ifndef SHOAL_COORDINATOR_OPENAI_EXCHANGE_H_
#define SHOAL_COORDINATOR_OPENAI_EXCHANGE_H_

#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "absl/time/time.h"
#include "coordinator/api/request_path.h"

namespace shoal::openai {

inline constexpr char kChatEndpoint[] = "/v1/chat/completions";
inline constexpr char kCompletionsEndpoint[] = "/v1/completions";

struct ExchangeOptions {
  std::string id;           // For the log, and the end of the reply's id. At most 100 bytes.
  StartOptions start;       // Its `on_news` serves all the choices.
  bool may_stream = false;  // If not, a body that asks for a stream is refused.

  // With these, a request that runs again gives the same reply, but for its cached tokens.
  std::optional<uint64_t> default_seed;  // For a body without one.
  std::optional<absl::Time> created;     // Also the date that the chat template sees.
};

// One request to an OpenAI endpoint, with a generation for each of its choices. What Generation
// says of destruction and of locks holds here too. Not thread-safe.
class Exchange {
 public:
  // `body` is JSON. Errors here and below are for Error::From().
  static absl::StatusOr<std::unique_ptr<Exchange>> Start(RequestPath& path,
                                                         absl::string_view endpoint,
                                                         absl::string_view body,
                                                         const ExchangeOptions& options);
  virtual ~Exchange() = default;

  virtual bool streams() const = 0;
  virtual size_t choices() const = 0;

  // If it does not stream: the whole reply's JSON, or nothing yet. Call it after each `on_news`,
  // until it gives something. It does not wait.
  virtual std::optional<absl::StatusOr<std::string>> TakeReply() = 0;

  // If it does: the JSON of the chunks that have come since the last call.
  struct Chunks {
    std::vector<std::string> json;
    std::optional<absl::Status> end;
  };
  virtual Chunks TakeChunks() = 0;
};

}  // namespace shoal::openai

#endif  // SHOAL_COORDINATOR_OPENAI_EXCHANGE_H_
