#include <google/protobuf/text_format.h>

#include <random>

#include "coordinator/api/output_text.h"
#include "coordinator/api/request_check.h"
#include "tests/support/status_matchers.h"

namespace shoal {
namespace {

std::string TextOf(const std::vector<std::string>& pieces, const std::vector<std::string>& stops) {
  OutputText output(stops);
  std::string text;
  for (const std::string& piece : pieces) {
    const std::string released = output.Append(piece);
    EXPECT_TRUE(IsValidUtf8(released));
    text += released;
  }
  return text + output.Finish();
}

TEST(OutputText, EndsBeforeAStopStringAndLosesNothingElse) {
  EXPECT_EQ(TextOf({"okHA", "LT", "!x"}, {"HALT!"}), "ok");
  EXPECT_EQ(TextOf({"okHA"}, {"HALT!"}), "okHA");
  EXPECT_EQ(TextOf({"abcd"}, {"abcd", "bc"}), "a");
  EXPECT_EQ(TextOf({"caf\xC3", "\xA9!"}, {}), "café!");
  EXPECT_EQ(TextOf({"a\xE2\x82"}, {}), "a\uFFFD");
  // The example of the Unicode standard's table 3-8.
  EXPECT_EQ(TextOf({"\x61\xF1\x80\x80\xE1\x80\xC2\x62\x80\x63\x80\xBF\x64"}, {}),
            "a\uFFFD\uFFFD\uFFFDb\uFFFDc\uFFFD\uFFFDd");
  EXPECT_EQ(TextOf({"\xED\xA0\x80"}, {}), "\uFFFD\uFFFD\uFFFD");
}

TEST(OutputText, DoesNotDependOnHowTheBytesWereCut) {
  std::mt19937 random(1);
  const std::string alphabet = "aab\xC3\xA9\xE2\x82\xAC";
  const std::vector<std::string> stops = {"aaba", "éb", "b€a", "bbb"};
  for (int round = 0; round < 5000; ++round) {
    std::string whole;
    std::vector<std::string> pieces(1);
    for (int i = 0; i < 24; ++i) {
      whole += alphabet[random() % alphabet.size()];
      pieces.back() += whole.back();
      if (random() % 2 == 0) pieces.emplace_back();
    }
    ASSERT_EQ(TextOf(pieces, stops), TextOf({whole}, stops)) << round;
  }
}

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
