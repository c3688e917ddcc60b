#include "coordinator/api/model_defaults.h"

#include <random>

#include "coordinator/api/request_check.h"
#include "tests/api/byte_codec.h"
#include "tests/support/status_matchers.h"
#include "tests/support/temp_dir.h"

namespace shoal {
namespace {

using testing::ElementsAre;
using testing::HasSubstr;

absl::StatusOr<v1::ModelDefaults> FromConfig(const std::string& json) {
  const TempDir folder;
  folder.Write("generation_config.json", json);
  return ReadModelDefaults(
      "folder", {.format = Checkpoint::Format::kHuggingFace, .path = folder.path()}, ByteCodec());
}

std::string Settings(v1::ModelDefaults defaults) {
  defaults.clear_sources();
  defaults.clear_not_applied();
  return defaults.ShortDebugString();
}

TEST(ModelDefaults, ReadsGenerationConfig) {
  for (const auto& [json, expected] : std::vector<std::pair<std::string, std::string>>{
           {R"({"_from_model_config": true, "eos_token_id": [1], "transformers_version": "4"})",
            ""},
           {"\xef\xbb\xbf{\"do_sample\": true,\r\n\"temperature\": 0.6, \"top_k\": 20.0}\r\n",
            "temperature: 0.6 top_k: 20"},
           {R"({"do_sample": false, "temperature": 0.7, "top_p": 0.8})",
            "temperature: 0 top_p: 0.8"},
           {R"({"top_k": -1, "min_p": null, "num_beams": 1, "bad_words_ids": []})", "top_k: 0"},
           {R"({"max_new_tokens": 9, "stop_strings": "x", "repetition_penalty": 1.05})",
            R"(repetition_penalty: 1.05 max_tokens: 9 stop: "x")"}}) {
    ASSERT_OK_AND_ASSIGN(const v1::ModelDefaults defaults, FromConfig(json));
    EXPECT_EQ(Settings(defaults), expected);
    EXPECT_THAT(defaults.not_applied(), ElementsAre()) << json;
  }
  EXPECT_THAT(FromConfig("{"), FailsWith("generation_config.json: not valid JSON"));
}

TEST(ModelDefaults, NamesWhatItCannotHonour) {
  for (const auto& [json, sentence] : std::vector<std::pair<std::string, std::string>>{
           {R"("num_beams": 4)", "num_beams 4 in generation_config.json is not applied"},
           {R"("top_p": 7)", "top_p is 7, but must be from 0 to 1"},
           {R"("temperature": "hot")", "it must be a number"},
           {R"("top_k": 2.5)", "it must be an integer"},
           {R"("max_length": 4096)", "--context"},
           {R"("stop_strings": ["<|turn|>user"])", "joins a control token to other text"}}) {
    ASSERT_OK_AND_ASSIGN(const auto defaults, FromConfig(R"({"min_p": 0.5, )" + json + "}"));
    EXPECT_THAT(defaults.not_applied(), ElementsAre(HasSubstr(sentence)));
    EXPECT_EQ(defaults.min_p(), 0.5);
  }
}

TEST(ModelDefaults, SuppressesTokensUnlessARequestHasABiasForThem) {
  const Checkpoint gguf =
      ByteCheckpoint({{"tokenizer.ggml.suppress_tokens", std::vector<int64_t>{7, 9}}});
  for (const auto& defaults : {FromConfig(R"({"suppress_tokens": [7, 9]})"),
                               ReadModelDefaults("bytes.gguf", gguf, ByteCodec())}) {
    ASSERT_OK(defaults);
    v1::GenerationOptions given;
    (*given.mutable_sampling()->mutable_logit_bias())[9] = 1;
    const v1::GenerationOptions options = WithDefaults(given, *defaults);
    EXPECT_EQ(options.sampling().logit_bias().at(7), -std::numeric_limits<float>::infinity());
    EXPECT_EQ(options.sampling().logit_bias().at(9), 1);
  }
  ASSERT_OK_AND_ASSIGN(const auto outside, FromConfig(R"({"suppress_tokens": [7, 999999]})"));
  EXPECT_THAT(outside.not_applied(), ElementsAre(HasSubstr("999999")));
  EXPECT_THAT(outside.suppressed_tokens(), ElementsAre());
}

TEST(ModelDefaults, ReadsGgufKeys) {
  const auto read = [](int64_t window) {
    return ReadModelDefaults("bytes.gguf",
                             ByteCheckpoint({{"general.sampling.temp", double{0.6F}},
                                             {"general.sampling.top_k", int64_t{1}},
                                             {"general.sampling.top_p", double{0.95F}},
                                             {"general.sampling.min_p", 0.0},
                                             {"general.sampling.penalty_repeat", double{1.1F}},
                                             {"general.sampling.penalty_last_n", window},
                                             {"general.sampling.mirostat", int64_t{0}},
                                             {"general.sampling.mirostat_tau", 5.0}}),
                             ByteCodec())
        .value();
  };
  const std::string unpenalized = "temperature: 0.6 top_k: 1 top_p: 0.95 min_p: 0";
  EXPECT_EQ(Settings(read(0)), unpenalized);
  EXPECT_EQ(Settings(read(-1)), unpenalized + " repetition_penalty: 1.1");
  EXPECT_THAT(read(-1).not_applied(), ElementsAre());
  EXPECT_THAT(read(64).not_applied(), ElementsAre(HasSubstr("penalty_last_n 64")));
}

TEST(ModelDefaults, NoFileMakesAPlainRequestFail) {
  const std::vector<std::string> names = {"temp",      "top_k", "top_p",          "seed",
                                          "stop",      "min_p", "repeat_penalty", "num_predict",
                                          "do_sample", "é",     "penalty_freq",   "repeat_last_n"};
  const std::vector<std::string> values = {"0",
                                           "-1",
                                           "0.5",
                                           "1e300",
                                           "-1e300",
                                           "99999999999999999999",
                                           "null",
                                           "true",
                                           "[]",
                                           "[1, 2]",
                                           "{}",
                                           R"([""])",
                                           R"({"a": "b"})",
                                           '"' + std::string(600, 'x') + '"'};
  std::mt19937 random(1);
  for (int round = 0; round < 200; ++round) {
    std::string json;
    for (int i = 0; i < 5; ++i) {
      absl::StrAppend(&json, i == 0 ? "{\"" : ",\"", names[random() % names.size()],
                      "\":", values[random() % values.size()]);
    }
    ASSERT_OK_AND_ASSIGN(const v1::ModelDefaults defaults, FromConfig(json + "}"));
    ASSERT_TRUE(CheckRequest({0}, WithDefaults({}, defaults), 1, 8).ok()) << json;
  }
}

}  // namespace
}  // namespace shoal
