#ifndef SHOAL_COORDINATOR_API_REPLY_H_
#define SHOAL_COORDINATOR_API_REPLY_H_

#include <atomic>
#include <functional>
#include <memory>
#include <optional>
#include <string>

#include "absl/synchronization/mutex.h"
#include "common/logger.h"
#include "coordinator/api/request_path.h"
#include "coordinator/api/task_queue.h"
#include "coordinator/monitoring/metrics.h"
#include "coordinator/output/output_parser.h"
#include "coordinator/scheduler/request.h"
#include "model/text/text_codec.h"
#include "shoal/v1/inference.pb.h"

namespace shoal {

// Gathers a request's tokens and text until its client takes them, so that a slow client stalls
// nobody else. It also decides when the text has ended. Thread-safe.
//
// What it observes under the coordinator's lock is only queued, and read in order on the queue's
// thread. So the scheduler may run on past a stop string; the reply and its counts end at it.
class Reply final : public RequestObserver, public std::enable_shared_from_this<Reply> {
 public:
  struct Surroundings {
    const TextCodec& codec;
    Metrics& metrics;
    const Logger& log;
    TaskQueue& queue;
  };

  // `on_news` and `streams` are those of StartOptions. `cancel` takes the request from the
  // scheduler, once the parser wants no more of it.
  Reply(const Request& request, const v1::GenerationOptions& options,
        std::optional<ChatSyntax> chat, std::function<void()> on_news, bool streams,
        std::function<void()> cancel, const Surroundings& surroundings);

  void OnStart(int cached_tokens) override;
  void OnPreempted() override;
  void OnDrafts(const DraftCounts& counts) override;
  void OnPromptToken(const cluster::RowResult& row) override;
  bool OnToken(const cluster::RowResult& row) override;
  void OnEnd(const Outcome& outcome) override;

  Generation::News Take();
  // From now on, `on_news` is not called.
  void Silence();

 private:
  // Runs `read` on the queue's thread, unless the reply has ended by then.
  void Defer(std::function<void()> read);
  // Returns whether the parser wants no more.
  bool ReadToken(const cluster::RowResult& row, absl::Time now);
  void End(const absl::Status& status, absl::Time now);

  bool EndsText(int32_t token) const;
  std::string CallId(int index) const;
  void Describe(const cluster::RowResult& row, bool scored, v1::Token& token) const;
  v1::GenerateResponse& Unread() ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  // Adds to the news, and tells of it.
  void Publish(ParsedOutput output) ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  v1::FinishReason WhyEnded() const ABSL_SHARED_LOCKS_REQUIRED(mutex_);

  const std::string id_;
  const absl::Time arrival_;
  const bool background_;
  const bool streams_;
  const std::string key_name_;
  const v1::GenerationOptions options_;
  const uint64_t call_id_seed_;
  const TextCodec& codec_;
  Metrics& metrics_;
  const Logger& log_;
  TaskQueue& queue_;
  const std::function<void()> cancel_;
  std::atomic<size_t> unread_logits_ = 0;  // Those in the queue too.
  bool ended_ = false;                     // Only on the queue's thread.

  absl::Mutex mutex_;
  std::function<void()> on_news_ ABSL_GUARDED_BY(mutex_);
  bool told_ ABSL_GUARDED_BY(mutex_) = false;  // Since the last Take().
  OutputParser parser_ ABSL_GUARDED_BY(mutex_);
  bool has_call_ ABSL_GUARDED_BY(mutex_) = false;
  absl::Time last_token_ ABSL_GUARDED_BY(mutex_) = arrival_;
  v1::Summary summary_ ABSL_GUARDED_BY(mutex_);
  Generation::News news_ ABSL_GUARDED_BY(mutex_);
  size_t logits_in_news_ ABSL_GUARDED_BY(mutex_) = 0;
  bool ended_text_ ABSL_GUARDED_BY(mutex_) = false;
};

}  // namespace shoal

#endif  // SHOAL_COORDINATOR_API_REPLY_H_
