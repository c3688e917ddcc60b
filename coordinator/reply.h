#ifndef SHOAL_COORDINATOR_REPLY_H_
#define SHOAL_COORDINATOR_REPLY_H_

#include <optional>
#include <string>

#include "absl/synchronization/mutex.h"
#include "common/logger.h"
#include "coordinator/metrics.h"
#include "coordinator/output_text.h"
#include "coordinator/request.h"
#include "model/text/text_codec.h"
#include "shoal/v1/inference.pb.h"

namespace shoal {

// Gathers a request's tokens and text until its client takes them, so that a slow client stalls
// nobody else. It also decides when the text has ended. Thread-safe.
class Reply final : public RequestObserver {
 public:
  Reply(const Request& request, const v1::GenerationOptions& options, const TextCodec& codec,
        Metrics& metrics, const Logger& log);

  void OnPromptToken(const cluster::RowResult& row) override;
  bool OnToken(const cluster::RowResult& row) override;
  void OnEnd(const Outcome& outcome) override;

  struct News {
    std::optional<v1::GenerateResponse> response;  // All that has come since the last Take().
    std::optional<absl::Status> end;
  };
  News Take(absl::Duration timeout);

 private:
  void Describe(const cluster::RowResult& row, bool scored, v1::Token& token) const;
  v1::GenerateResponse& Unread() ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  bool HasNews() const ABSL_SHARED_LOCKS_REQUIRED(mutex_) { return news_.response || news_.end; }

  const std::string id_;
  const absl::Time arrival_;
  const v1::GenerationOptions options_;
  const TextCodec& codec_;
  Metrics& metrics_;
  const Logger& log_;

  absl::Mutex mutex_;
  OutputText text_ ABSL_GUARDED_BY(mutex_);
  v1::Summary summary_ ABSL_GUARDED_BY(mutex_);
  News news_ ABSL_GUARDED_BY(mutex_);
  size_t unread_logits_ ABSL_GUARDED_BY(mutex_) = 0;
  bool overflowed_ ABSL_GUARDED_BY(mutex_) = false;
  bool ended_text_ ABSL_GUARDED_BY(mutex_) = false;
};

}  // namespace shoal

#endif  // SHOAL_COORDINATOR_REPLY_H_
