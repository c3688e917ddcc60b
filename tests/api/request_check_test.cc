#include "coordinator/api/request_check.h"

#include <google/protobuf/text_format.h>

#include "tests/support/status_matchers.h"

namespace shoal {
namespace {

absl::StatusOr<Request> Check(std::vector<int32_t> prompt, const std::string& options_text) {
  v1::GenerationOptions options;
  EXPECT_TRUE(google::protobuf::TextFormat::ParseFromString(options_text, &options));
  return CheckRequest(std::move(prompt), options, /*vocab=*/100, /*context=*/8);
}

TEST(CheckRequest, NamesWhatIsWrong) {
  for (const auto& [options, error] : std::vector<std::pair<std::string, std::string>>{
           {"sampling { temperature: -1 }", "temperature is -1"},
           {"sampling { temperature: nan }", "temperature is nan"},
           {"sampling { top_p: 1.5 }", "top_p is 1.5, but must be from 0 to 1"},
           {"sampling { top_k: -2 }", "top_k is -2"},
           {"sampling { repetition_penalty: 0 }", "repetition_penalty is 0"},
           {"sampling { presence_penalty: inf }", "presence_penalty is inf"},
           {"sampling { logit_bias { key: 100 value: 1 } }", "logit_bias has token 100"},
           {"max_tokens: -1", "max_tokens is -1"},
           {"stop: ''", "a stop string's length is 0"},
           {"top_logprobs: 2", "needs logprobs"},
           {"logprobs: true top_logprobs: 65", "top_logprobs is 65"}}) {
    EXPECT_THAT(Check({1}, options), FailsWith(error));
  }
  EXPECT_THAT(Check({}, ""), FailsWith("the prompt is empty"));
  EXPECT_THAT(Check({1, -1}, ""), FailsWith("the prompt has token -1"));
}

TEST(CheckRequest, ThePromptAndTheReplyShareTheContext) {
  EXPECT_EQ(Check({1, 2, 3}, "")->max_tokens, 5);
  EXPECT_EQ(Check({1, 2, 3}, "max_tokens: 2")->max_tokens, 2);
  EXPECT_OK(Check(std::vector(8, 1), "max_tokens: 0"));
  EXPECT_THAT(Check(std::vector(8, 1), ""), FailsWith("8 tokens, but the context holds 8"));
  EXPECT_THAT(Check(std::vector(9, 1), "max_tokens: 0"), FailsWith("9 tokens"));
}

}  // namespace
}  // namespace shoal
