#ifndef SHOAL_COORDINATOR_API_REPLY_H_
#define SHOAL_COORDINATOR_API_REPLY_H_

#include <functional>
#include <optional>
#include <string>

#include "absl/synchronization/mutex.h"
#include "common/logger.h"
#include "coordinator/api/output_parser.h"
#include "coordinator/api/request_path.h"
#include "coordinator/metrics.h"
#include "coordinator/request.h"
#include "model/text/text_codec.h"
#include "shoal/v1/inference.pb.h"

namespace shoal {

// Gathers a request's tokens and text until its client takes them, so that a slow client stalls
// nobody else. It also decides when the text has ended. Thread-safe.
class Reply final : public RequestObserver {
 public:
  struct Surroundings {
    const TextCodec& codec;
    Metrics& metrics;
    const Logger& log;
  };

  // `on_news` is that of StartOptions.
  Reply(const Request& request, const v1::GenerationOptions& options,
        std::optional<ChatSyntax> chat, std::function<void()> on_news,
        const Surroundings& surroundings);

  void OnStart(int cached_tokens) override;
  void OnPreempted() override;
  void OnPromptToken(const cluster::RowResult& row) override;
  bool OnToken(const cluster::RowResult& row) override;
  void OnEnd(const Outcome& outcome) override;

  Generation::News Take();
  // From now on, `on_news` is not called.
  void Silence();

 private:
  void Describe(const cluster::RowResult& row, bool scored, v1::Token& token) const;
  v1::GenerateResponse& Unread() ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  // Adds to the news, and tells of it.
  void Publish(OutputParser::Output output) ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  v1::FinishReason WhyEnded() const ABSL_SHARED_LOCKS_REQUIRED(mutex_);

  const std::string id_;
  const absl::Time arrival_;
  const bool background_;
  const v1::GenerationOptions options_;
  const uint64_t call_id_seed_;
  const TextCodec& codec_;
  Metrics& metrics_;
  const Logger& log_;

  absl::Mutex mutex_;
  std::function<void()> on_news_ ABSL_GUARDED_BY(mutex_);
  bool told_ ABSL_GUARDED_BY(mutex_) = false;  // Since the last Take().
  OutputParser parser_ ABSL_GUARDED_BY(mutex_);
  uint64_t calls_ ABSL_GUARDED_BY(mutex_) = 0;
  absl::Time last_token_ ABSL_GUARDED_BY(mutex_) = arrival_;
  v1::Summary summary_ ABSL_GUARDED_BY(mutex_);
  Generation::News news_ ABSL_GUARDED_BY(mutex_);
  size_t unread_logits_ ABSL_GUARDED_BY(mutex_) = 0;
  bool overflowed_ ABSL_GUARDED_BY(mutex_) = false;
  bool ended_text_ ABSL_GUARDED_BY(mutex_) = false;
};

}  // namespace shoal

#endif  // SHOAL_COORDINATOR_API_REPLY_H_
