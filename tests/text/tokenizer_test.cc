#include <filesystem>
#include <nlohmann/json.hpp>
#include <random>

#include "absl/strings/ascii.h"
#include "absl/strings/escaping.h"
#include "absl/strings/str_join.h"
#include "absl/strings/str_split.h"
#include "common/file.h"
#include "model/formats/json_file.h"
#include "model/text/text_codec.h"
#include "model/text/text_spec.h"
#include "tests/support/status_matchers.h"
#include "tests/support/temp_dir.h"
#include "tests/text/golden_files.h"

namespace shoal {
namespace {

using Json = nlohmann::json;
using Strings = std::vector<std::string>;

// The tokenizers that make_tokenizer_goldens.py trained, in either file format.
class TrainedTokenizer : public testing::Test {
 protected:
  absl::StatusOr<TextCodec> FromJson(const Json& family, const Json& patch = Json::object()) const {
    const Json& vocabulary = golden_[family["vocabulary"].get<std::string>()];
    Json tokenizer = family["tokenizer"];
    tokenizer["model"]["merges"] = vocabulary["merges"];
    size_t id = 0;
    for (const Json& token : vocabulary["tokens"])
      tokenizer["model"]["vocab"][token.get<std::string>()] = id++;
    tokenizer.merge_patch(patch);
    const TempDir folder;
    folder.Write("tokenizer.json", tokenizer.dump());
    return TextCodec::Load({.format = Checkpoint::Format::kHuggingFace, .path = folder.path()}, {});
  }

  absl::StatusOr<TextCodec> FromGguf(const Json& family) const {
    const Json& vocabulary = golden_[family["vocabulary"].get<std::string>()];
    Strings tokens = vocabulary["tokens"];
    std::vector<int64_t> types(tokens.size(), 1);
    for (const Json& added : family["tokenizer"]["added_tokens"]) {
      const size_t id = added["id"];
      tokens.resize(std::max(tokens.size(), id + 1));
      types.resize(tokens.size());
      tokens[id] = added["content"];
      types[id] = added["special"] ? 3 : 4;
    }
    Checkpoint checkpoint;
    Metadata& metadata = checkpoint.metadata;
    if (family["gguf"] == "llama") {
      std::vector<double> scores = vocabulary["scores"];
      scores.resize(tokens.size());
      metadata.Add("tokenizer.ggml.model", std::string("llama"));
      metadata.Add("tokenizer.ggml.scores", scores);
    } else {
      metadata.Add("tokenizer.ggml.model",
                   std::string(family["gguf"] == "gemma4" ? "gemma4" : "gpt2"));
      metadata.Add("tokenizer.ggml.pre", family["gguf"].get<std::string>());
      metadata.Add("tokenizer.ggml.merges", vocabulary["merges"].get<Strings>());
    }
    metadata.Add("tokenizer.ggml.tokens", tokens);
    metadata.Add("tokenizer.ggml.token_type", types);
    return TextCodec::Load(checkpoint, {});
  }

  // As generate() in the script.
  Strings GeneratedTexts(size_t count) const {
    const Strings fragments = golden_["fragments"];
    std::minstd_rand random(1);
    Strings texts(count);
    for (std::string& text : texts) {
      for (size_t n = random() % 24; n > 0; --n) text += fragments[random() % fragments.size()];
    }
    return texts;
  }

  void ExpectGoldenIds(const absl::StatusOr<TextCodec>& codec, const Json& family) const {
    ASSERT_OK(codec);
    const size_t group = golden_["texts_per_digest"];
    const Strings texts = GeneratedTexts(group * family["digests"].size());
    ASSERT_GE(texts.size(), 3000);
    for (size_t first = 0; first < texts.size(); first += group) {
      std::string lines;
      for (size_t i = first; i < first + group; ++i) {
        absl::StrAppend(&lines, absl::StrJoin(codec->Encode(texts[i], {}).value(), " "), "\n");
      }
      ASSERT_EQ(Digest(lines), family["digests"][first / group].get<std::string>())
          << "from text " << first;
    }
  }

  // Encodes and decodes with every family that GGUF files can name.
  void ExpectNothingLost(const Strings& texts) const {
    for (const Json& family : golden_["families"]) {
      if (!family.contains("gguf")) continue;
      ASSERT_OK_AND_ASSIGN(const TextCodec codec, FromGguf(family));
      const std::string prefix = family["gguf"] == "llama" ? " " : "";
      for (const std::string& text : texts) {
        ASSERT_OK_AND_ASSIGN(const std::vector<int32_t> ids, codec.Encode(text, {}));
        std::string decoded;
        for (const int32_t id : ids) absl::StrAppend(&decoded, codec.Piece(id));
        ASSERT_TRUE(decoded == prefix + text) << family["name"] << " on " << Quoted(text);
      }
    }
  }

  const Json golden_ = ReadJsonFile(GoldenPath("tokenizers.json")).value();
};

TEST_F(TrainedTokenizer, MatchesHuggingFace) {
  ASSERT_GE(golden_["families"].size(), 17);
  for (const Json& family : golden_["families"]) {
    SCOPED_TRACE(family["name"].dump());
    ExpectGoldenIds(FromJson(family), family);
    SCOPED_TRACE("from GGUF");
    if (family.contains("gguf")) ExpectGoldenIds(FromGguf(family), family);
  }
}

TEST_F(TrainedTokenizer, MatchesTiktoken) {
  std::string ranks;
  int id = 0;
  for (const std::string token : golden_["bytes"]["tokens"])
    absl::StrAppend(&ranks, absl::Base64Escape(OrdinaryToken(token, false, false).bytes), " ", id++,
                    "\r\n");
  const TempDir folder;
  const Checkpoint checkpoint{.format = Checkpoint::Format::kHuggingFace, .path = folder.path()};
  folder.Write("tokenizer_config.json",
               R"({"auto_map": {"AutoTokenizer": ["tokenization_kimi.TikTokenTokenizer", null]}})");
  folder.Write("tiktoken.model", ranks);
  ExpectGoldenIds(TextCodec::Load(checkpoint, {}), golden_["tiktoken"]);
  folder.Write("tiktoken.model", ranks + "YQ==\n");
  EXPECT_THAT(TextCodec::Load(checkpoint, {}), FailsWith("'YQ==' is not a token and its id"));
}

// As in Gemma 3's tokenizer.json.
TEST_F(TrainedTokenizer, RunsOfSpaceMarksThatAreAlsoAddedTokensStaySpaces) {
  const Json& family = *std::ranges::find(
      golden_["families"], "Gemma", [](const Json& one) { return one["name"].get<std::string>(); });
  const Strings tokens = golden_["pieces"]["tokens"];
  const int32_t id = std::ranges::find(tokens, "▁▁") - tokens.begin();
  ASSERT_OK_AND_ASSIGN(const TextCodec codec,
                       FromJson(family, {{"added_tokens", {{{"id", id}, {"content", "▁▁"}}}}}));
  EXPECT_THAT(codec.Encode("  ", {}).value(), testing::ElementsAre(id));
  EXPECT_EQ(codec.Piece(id), "  ");
}

TEST_F(TrainedTokenizer, KeepsMalformedBytes) {
  const Strings parts = {"a",
                         " ",
                         "\n",
                         "7",
                         "世",
                         "😀",
                         "\xff",
                         "\x80",
                         "\xc0\xaf",
                         "\xe4\xb8",
                         "\xf0\x9f",
                         "\xed\xa0\x80",
                         "\xf4\x90\x80\x80",
                         std::string(1, '\0')};
  std::mt19937 random(1);
  Strings texts(500);
  for (std::string& text : texts) {
    for (size_t n = 1 + random() % 12; n > 0; --n) text += parts[random() % parts.size()];
  }
  ExpectNothingLost(texts);
}

// A quadratic step would run into the test's timeout, and a recursive one out of stack.
TEST_F(TrainedTokenizer, TakesLongRuns) {
  Strings texts = {std::string(1 << 20, 'a'), std::string(1 << 20, ' ') + "1"};
  for (const absl::string_view unit : {"A", "7", "\n", "-", "\xff", "世", "\u0301", "<|im_"}) {
    std::string& text = texts.emplace_back();
    while (text.size() < 1 << 17) absl::StrAppend(&text, unit);
  }
  ExpectNothingLost(texts);
}

TEST_F(TrainedTokenizer, ALimitRefusesExactlyTheTextsBeyondIt) {
  Strings texts = GeneratedTexts(150);
  for (const absl::string_view unit :
       {"a", " ", "\n", "世", "▁", "\u212a", "e\u0301", "\u1112\u1161\u11ab", "\u3000", "\xff"}) {
    std::string run;
    while (run.size() < 2000) absl::StrAppend(&run, unit);
    texts.push_back(run);
    texts.push_back(absl::StrCat(run, "<mask>", run));
  }
  const Json swallowing = Json::parse(
      R"({"added_tokens": [{"id": 9000, "content": "<mask>", "lstrip": true, "rstrip": true}]})");
  for (const Json& family : golden_["families"]) {
    for (const Json& patch : {Json::object(), swallowing}) {
      ASSERT_OK_AND_ASSIGN(const TextCodec codec, FromJson(family, patch));
      for (const std::string& text : texts) {
        SCOPED_TRACE(family["name"].dump() + Quoted(text));
        const size_t count = codec.Encode(text, {}).value().size();
        ASSERT_LE(codec.LeastTokens(text), count + 1e-6);
        ASSERT_OK(codec.Encode(text, {.most_tokens = count}));
        ASSERT_TRUE(count == 0 ||
                    absl::IsOutOfRange(codec.Encode(text, {.most_tokens = count - 1}).status()));
      }
    }
  }
}

TEST_F(TrainedTokenizer, RefusesWhatItCannotFollow) {
  const std::pair<const char*, const char*> kCases[] = {
      {R"({"normalizer": {"type": "NFKC"}})",
       "tokenizer.json: unknown or unsupported normalizer 'NFKC'"},
      {R"({"pre_tokenizer": {"type": "Whitespace"}})", "pre-tokenizer 'Whitespace'"},
      {R"({"pre_tokenizer": null})", "neither byte-level nor SentencePiece"},
      {R"({"pre_tokenizer": {"type": "Sequence", "pretokenizers": [{"type": "ByteLevel"}, {"type": "Digits"}]}})",
       "order of pre-tokenizers"},
      {R"({"pre_tokenizer": {"type": "Sequence", "pretokenizers": [
            {"type": "Split", "behavior": "Isolated", "pattern": {"Regex": "[a&&[^b]]"}},
            {"type": "ByteLevel"}]}})",
       "nested character classes"},
      {R"({"model": {"type": "Unigram"}})", "tokenizer model 'Unigram'"},
      {R"({"model": {"end_of_word_suffix": "</w>"}})", "end_of_word_suffix"},
      {R"({"model": {"vocab": {"a": 4000000000}}})", "'a' has no valid id"},
      {R"({"model": {"merges": [7]}})", "not a pair"},
      {R"({"added_tokens": "x"})", "no valid id"},
  };
  for (const auto& [patch, cause] : kCases) {
    EXPECT_THAT(FromJson(golden_["families"][0], Json::parse(patch)), FailsWith(cause));
  }
}

TEST(PublishedVocabularies, PassTheirVectors) {
  const std::string folder = OutsideDataPath("tokenizers/");
  if (!std::filesystem::exists(folder)) GTEST_SKIP() << folder << " is not here";
  for (const char* name : {"deepseek-llm", "gpt-2", "llama-spm"}) {
    const std::string path = absl::StrCat(folder, "ggml-vocab-", name, ".gguf");
    ASSERT_OK_AND_ASSIGN(const Checkpoint checkpoint, OpenCheckpoint(path));
    ASSERT_OK_AND_ASSIGN(const TextCodec codec, TextCodec::Load(checkpoint, {}));
    const Strings texts =
        absl::StrSplit(ReadFile(path + ".inp").value(), "\n__ggml_vocab_test__\n");
    const Strings lines = absl::StrSplit(ReadFile(path + ".out").value(), '\n');
    ASSERT_GT(texts.size(), 40);
    ASSERT_EQ(texts.size(), lines.size());
    for (size_t i = 0; i < texts.size(); ++i) {
      ASSERT_OK_AND_ASSIGN(const std::vector<int32_t> ids, codec.Encode(texts[i], {}));
      EXPECT_EQ(absl::StrJoin(ids, " "), absl::StripAsciiWhitespace(lines[i]))
          << name << ": " << texts[i];
    }
  }
}

}  // namespace
}  // namespace shoal
