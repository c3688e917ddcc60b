#include "coordinator/api/reply.h"

#include <gtest/gtest.h>

#include "absl/synchronization/notification.h"
#include "tests/api/byte_codec.h"

namespace shoal {
namespace {

// Plays the scheduler, with the queue's thread held up until Finish().
class ReplyTest : public testing::Test {
 protected:
  void Start(const std::string& stop, bool streams = true) {
    v1::GenerationOptions options;
    options.add_stop(stop);
    queue_->Post([this] { go_.WaitForNotification(); });
    const auto cancel = [this] {
      ++cancels_;
      reply_->OnEnd({absl::CancelledError("by the client")});
    };
    reply_ = std::make_shared<Reply>(
        Request{.arrival = absl::Now(), .prompt = {1}}, options, std::nullopt, [this] { ++told_; },
        streams, cancel, Reply::Surroundings{codec_, metrics_, log_, *queue_});
    reply_->OnStart(/*cached_tokens=*/1);
  }

  bool Give(int32_t token) {
    cluster::RowResult row;
    row.set_token(token);
    return reply_->OnToken(row);
  }

  Generation::News Finish() {
    EXPECT_FALSE(reply_->Take().response) << "a token was read by the scheduler's thread";
    go_.Notify();
    queue_.reset();
    return reply_->Take();
  }

  const TextCodec codec_ = ByteCodec();
  Metrics metrics_;
  const Logger log_{"test", LogLevel::kError, LogFormat::kText};
  absl::Notification go_;
  int cancels_ = 0;
  int told_ = 0;
  std::shared_ptr<Reply> reply_;
  std::unique_ptr<TaskQueue> queue_ = std::make_unique<TaskQueue>();
};

TEST_F(ReplyTest, EndsAtAStopStringHoweverFarTheSchedulerRanOn) {
  Start("bc");
  reply_->OnPreempted();
  for (const char byte : std::string("abcde")) EXPECT_TRUE(Give(byte));
  reply_->OnPreempted();
  reply_->OnEnd({absl::UnavailableError("stopping")});
  const Generation::News news = Finish();
  EXPECT_EQ(cancels_, 1);
  EXPECT_EQ(news.end, absl::OkStatus());
  const v1::GenerateResponse response = news.response.value_or(v1::GenerateResponse());
  EXPECT_EQ(response.text(), "a");
  EXPECT_EQ(response.tokens_size(), 3);
  EXPECT_EQ(response.summary().completion_tokens(), 3);
  EXPECT_EQ(response.summary().cached_tokens(), 1);
  EXPECT_EQ(response.summary().preemptions(), 1);
  EXPECT_EQ(response.summary().finish_reason(), v1::FINISH_REASON_STOP_STRING);
}

TEST_F(ReplyTest, TellsTheSchedulerOfAnEndTokenAtOnce) {
  Start("ab");
  EXPECT_TRUE(Give('a'));
  EXPECT_FALSE(Give(kEndToken));
  reply_->OnEnd({});
  const v1::GenerateResponse response = Finish().response.value_or(v1::GenerateResponse());
  EXPECT_EQ(cancels_, 0);
  EXPECT_EQ(response.text(), "a");
  EXPECT_EQ(response.summary().finish_reason(), v1::FINISH_REASON_END_OF_TEXT);
}

TEST_F(ReplyTest, TellsOnlyOfTheEndUnlessItStreams) {
  Start("c", /*streams=*/false);
  Give('a');
  Give('b');
  queue_->Post([this] { EXPECT_EQ(told_, 0); });
  Give('c');
  EXPECT_EQ(Finish().response.value_or(v1::GenerateResponse()).text(), "ab");
  EXPECT_EQ(told_, 1);
}

TEST_F(ReplyTest, AStopStringMayNameAControlToken) {
  Start("<|turn|>");
  for (const int32_t token : {int32_t{'a'}, int32_t{'<'}, kTurnToken, int32_t{'b'}}) Give(token);
  const v1::GenerateResponse response = Finish().response.value_or(v1::GenerateResponse());
  EXPECT_EQ(response.text(), "a<");
  EXPECT_EQ(response.summary().finish_reason(), v1::FINISH_REASON_STOP_STRING);
}

}  // namespace
}  // namespace shoal
