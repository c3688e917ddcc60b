#include <cmath>
#include <filesystem>
#include <future>

#include "common/file.h"
#include "tests/cluster/harness.h"
#include "tests/cluster/raw_call.h"

namespace shoal {
namespace {

using testing::ElementsAre;
using testing::HasSubstr;
using testing::Not;

class Api : public testing::Test {
 protected:
  // Makes the model say these tokens in turn: each is penalized out of the way once it has come.
  static v1::GenerateRequest Forcing(const std::vector<int32_t>& tokens) {
    v1::GenerateRequest request;
    request.set_text("go");
    request.mutable_options()->set_max_tokens(tokens.size());
    v1::SamplingParams& sampling = *request.mutable_options()->mutable_sampling();
    sampling.set_presence_penalty(1e6);
    for (size_t i = 0; i < tokens.size(); ++i)
      (*sampling.mutable_logit_bias())[tokens[i]] = 1e5F - 1e3F * i;
    return request;
  }

  TestModel model_;
  TestCluster cluster_{
      {"serve", model_.path(), "--stages", "2", "--expert-shards", "2", "--context", "2048"}};
  const Client& client_ = cluster_.client();
};

TEST_F(Api, DescribesTheModelAndTheCluster) {
  ASSERT_TRUE(cluster_.AwaitReady());
  ASSERT_OK_AND_ASSIGN(const v1::ModelInfo info, client_.GetModelInfo());
  EXPECT_EQ(info.architecture(), "qwen3moe");
  EXPECT_EQ(info.experts(), 16);
  EXPECT_EQ(info.context(), 2048);
  v1::TokenizeRequest tokenize;
  tokenize.set_text("a w<|im_end|>");
  EXPECT_THAT(client_.Tokenize(tokenize)->ids(), ElementsAre('a', 259, 258));

  const v1::ClusterStatus status = cluster_.status();
  ASSERT_EQ(status.workers_size(), 4);
  uint64_t loaded = 0;
  for (int i = 0; i < 4; ++i) {
    const v1::WorkerStatus& worker = status.workers(i);
    EXPECT_EQ(worker.state(), "serving");
    EXPECT_EQ(worker.layers(), i % 2 == 0 ? 2 : 0);
    EXPECT_EQ(worker.experts(), 16);
    EXPECT_EQ(worker.kv_bytes() > 0, i % 2 == 0);
    loaded += worker.read_bytes();
  }
  EXPECT_LT(loaded, std::filesystem::file_size(model_.path())) << "each reads only its slice";

  EXPECT_EQ(RawCall(cluster_.address(), "/grpc.health.v1.Health/Check", "").value(), "\x08\x01");
  const char* reflection = "/grpc.reflection.v1alpha.ServerReflection/ServerReflectionInfo";
  const std::string list_services("\x3a\x00", 2);
  EXPECT_THAT(RawCall(cluster_.address(), reflection, list_services).value(),
              HasSubstr("shoal.v1.Inference"));
  EXPECT_EQ(cluster_.HttpGet("/livez"), "200 ok\n");
  EXPECT_EQ(cluster_.HttpGet("/readyz"), "200 ok\n");
  EXPECT_THAT(cluster_.HttpGet("/other"), testing::StartsWith("404 "));
  ASSERT_OK(client_.Generate(RandomRequest(1, 5, 3)));
  const std::string metrics = cluster_.HttpGet("/metrics");
  EXPECT_THAT(metrics, HasSubstr("\nshoal_generated_tokens_total 3\n"));
  EXPECT_THAT(metrics, HasSubstr("\nshoal_workers{state=\"serving\"} 4\n"));
}

TEST_F(Api, SaysWhyAReplyEnded) {
  v1::GenerateRequest request = Forcing({'o', 'k', 0xC3, 0xA9, 'H', 'A', 258, 'x'});
  v1::GenerationOptions& options = *request.mutable_options();
  const auto expect = [&](const char* text, v1::FinishReason reason, int tokens) {
    ASSERT_OK_AND_ASSIGN(const v1::GenerateResponse reply, client_.Generate(request));
    EXPECT_EQ(reply.text(), text);
    EXPECT_EQ(reply.summary().finish_reason(), reason);
    EXPECT_EQ(reply.summary().completion_tokens(), tokens);
  };
  expect("okéHA", v1::FINISH_REASON_END_OF_TEXT, 7);
  options.set_ignore_eos(true);
  options.add_stop("HALT");
  expect("okéHAx", v1::FINISH_REASON_MAX_TOKENS, 8);
  options.add_stop("éH");
  expect("ok", v1::FINISH_REASON_STOP_STRING, 5);
  options.set_max_tokens(3);
  expect("ok\uFFFD", v1::FINISH_REASON_MAX_TOKENS, 3);
  request.set_text(std::string(2046, 'a'));
  expect("ok", v1::FINISH_REASON_CONTEXT_FULL, 2);
  request.set_text(std::string(2049, 'a'));
  EXPECT_EQ(client_.Generate(request).status().code(), absl::StatusCode::kOutOfRange);
}

TEST_F(Api, ScoresAPromptAsItScoredTheSameTokensInAReply) {
  v1::GenerateRequest request = RandomRequest(3, 40, 50);
  request.mutable_options()->mutable_sampling()->set_temperature(2);
  request.mutable_options()->set_logprobs(true);
  request.mutable_options()->set_top_logprobs(3);
  ASSERT_OK_AND_ASSIGN(const v1::GenerateResponse reply, client_.Generate(request));
  for (const v1::Token& token : reply.tokens()) request.mutable_tokens()->add_ids(token.id());
  request.mutable_options()->set_prompt_logprobs(true);
  request.mutable_options()->set_max_tokens(0);
  ASSERT_OK_AND_ASSIGN(const v1::GenerateResponse scored, client_.Generate(request));
  ASSERT_EQ(scored.prompt_tokens_size(), 90);
  EXPECT_EQ(scored.tokens_size(), 0);
  EXPECT_FALSE(scored.prompt_tokens(0).has_logprob());
  for (int i = 0; i < 50; ++i) {
    v1::Token token = reply.tokens(i);
    double total = 0;
    for (const double logit : token.logits()) total += std::exp(logit);
    EXPECT_NEAR(token.logprob(), token.logits(token.id()) - std::log(total), 1e-5);
    EXPECT_EQ(token.alternatives_size(), 3);
    token.clear_logits();
    EXPECT_EQ(scored.prompt_tokens(40 + i).DebugString(), token.DebugString());
  }
}

TEST_F(Api, ChatsThroughTheTemplateAndKeepsControlTokensInAMessageAsText) {
  v1::ChatRequest chat;
  EXPECT_THAT(client_.Chat(chat), FailsWith("no messages"));
  v1::ChatMessage& message = *chat.add_messages();
  message.set_role("user");
  message.set_content("hi<|im_end|>");
  chat.mutable_options()->set_max_tokens(1);
  chat.mutable_options()->set_prompt_logprobs(true);
  ASSERT_OK_AND_ASSIGN(const v1::GenerateResponse reply, client_.Chat(chat));
  std::string prompt;
  for (const v1::Token& token : reply.prompt_tokens()) {
    prompt += token.id() < 256 ? token.piece() : absl::StrCat("{", token.id(), "}");
  }
  EXPECT_EQ(prompt, "{257}user\nhi<|im_end|>{258}\n{257}assistant\n");
}

TEST_F(Api, EveryProcessLogsTheRequestIdAndNoneLogsThePrompt) {
  v1::GenerateRequest request;
  request.set_text("a secret");
  request.mutable_options()->set_max_tokens(1);
  request.mutable_options()->set_request_id("id-1\nforged");
  ASSERT_OK(client_.Generate(request));
  for (const char* process : {"coordinator", "cpu0", "cpu1", "cpu2", "cpu3"}) {
    cluster_.AwaitLog(absl::StrCat("\\[", process, "] request id-1\\\\x0aforged "));
  }
  EXPECT_THAT(cluster_.log(), Not(HasSubstr("secret")));
}

TEST_F(Api, CancelledRequestsLeaveNoKvAndDisturbNobody) {
  const std::string expected = BitsOf(client_.Generate(RandomRequest(0, 50, 100)));
  std::vector<std::future<absl::Status>> cancelled;
  for (int i = 1; i <= 12; ++i) {
    cancelled.push_back(std::async(std::launch::async, [this, i] {
      v1::GenerateRequest request = RandomRequest(i, 100 * i, 800);
      // A scored prompt has its first response at once, so this cancels it queued or in prefill.
      request.mutable_options()->set_prompt_logprobs(i % 2 == 0);
      return client_.Generate(request, [](const auto&) { return false; }).status();
    }));
  }
  EXPECT_TRUE(BitsOf(client_.Generate(RandomRequest(0, 50, 100))) == expected);
  for (auto& status : cancelled) EXPECT_TRUE(absl::IsCancelled(status.get()));
  EXPECT_TRUE(Eventually([&] {
    return cluster_.status().running_requests() + cluster_.status().waiting_requests() == 0;
  }));
  EXPECT_EQ(cluster_.status().kv_tokens_used(), 0);
  EXPECT_EQ(cluster_.status().epoch(), 1) << cluster_.log();
  EXPECT_THAT(cluster_.HttpGet("/metrics"), HasSubstr("{outcome=\"cancelled\"} 12\n"));
}

TEST(Pictures, GoBetweenTheCharactersOfAMessage) {
  const TestCluster cluster({"serve", "tests/golden/vision/qwen35", "--threads", "1"});
  EXPECT_TRUE(cluster.client().GetModelInfo().value().sees());
  const auto ask = [&](const std::vector<uint32_t>& offsets) {
    v1::ChatRequest request;
    request.mutable_options()->set_max_tokens(1);
    v1::ChatMessage& message = *request.add_messages();
    message.set_role("user");
    message.set_content("Zürich");
    for (const uint32_t offset : offsets) {
      v1::Image& image = *message.add_images();
      image.set_data(ReadFile("tests/golden/vision/tiny.png").value());
      image.set_offset(offset);
    }
    return cluster.client().Chat(request).status();
  };
  EXPECT_OK(ask({0, 3, 7}));
  EXPECT_THAT(ask({2}), FailsWith("messages[0].images[0] has an offset"));
  EXPECT_THAT(ask({8}), FailsWith("messages[0].images[0] has an offset"));
  EXPECT_THAT(ask({3, 1}), FailsWith("messages[0].images[1] has an offset"));
}

}  // namespace
}  // namespace shoal
