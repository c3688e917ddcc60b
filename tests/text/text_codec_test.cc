#include "model/text/text_codec.h"

#include <random>

#include "absl/strings/match.h"
#include "absl/strings/str_join.h"
#include "tests/support/status_matchers.h"
#include "tests/support/temp_dir.h"

namespace shoal {
namespace {

using Strings = std::vector<std::string>;
using Ids = std::vector<int32_t>;

constexpr char kChatMl[] =
    "{% for m in messages %}<|im_start|>{{ m.role }}\n{{ m.content }}<|im_end|>{% endfor %}";

// A byte-level vocabulary of ASCII, one merge and the literal tokens below. `changes` win.
Checkpoint SmallGguf(const Metadata::Entries& changes = {}) {
  Strings tokens = {"<s>",        "</s>",     "<|im_start|>",
                    "<|im_end|>", "<|user|>", "<|end|>",
                    "<｜K｜>",    "</think>", "ab",
                    "Ġ",          "Ċ",        "ï",
                    "½",          "ľ",        "Ì",
                    "¸",          "â",        "ī",
                    "¯"};
  for (char c = '!'; c <= '~'; ++c) tokens.emplace_back(1, c);
  std::vector<int64_t> types = {3, 3, 3, 3, 3, 3, 3, 4};
  types.resize(tokens.size(), 1);
  const Metadata::Entries defaults = {{"tokenizer.ggml.model", std::string("gpt2")},
                                      {"tokenizer.ggml.pre", std::string("qwen2")},
                                      {"tokenizer.ggml.tokens", tokens},
                                      {"tokenizer.ggml.token_type", types},
                                      {"tokenizer.ggml.merges", Strings{"a b"}},
                                      {"tokenizer.ggml.bos_token_id", int64_t{0}},
                                      {"tokenizer.ggml.eos_token_id", int64_t{1}}};
  Checkpoint checkpoint{.path = "small.gguf"};
  for (const Metadata::Entries* entries : {&changes, &defaults}) {
    for (const auto& [key, value] : *entries) checkpoint.metadata.Add(key, value);
  }
  return checkpoint;
}

TextCodec WithTemplate(const std::string& source, bool add_bos = false) {
  return TextCodec::Load(SmallGguf({{"tokenizer.chat_template", source},
                                    {"tokenizer.ggml.add_bos_token", add_bos}}),
                         {})
      .value();
}

// The text with each token of several bytes in «», or the error.
std::string Shown(const TextCodec& codec, const absl::StatusOr<Ids>& ids) {
  if (!ids.ok()) return std::string(ids.status().message());
  return absl::StrJoin(*ids, "", [&](std::string* out, int32_t id) {
    const absl::string_view piece = codec.Piece(id);
    absl::StrAppend(out, piece.size() > 1 ? absl::StrCat("«", piece, "»") : piece);
  });
}

std::string ShownChat(const TextCodec& codec, const Chat& chat) {
  return Shown(codec, codec.EncodeChat(chat));
}

Chat FromUser(const std::string& content) { return {.messages = {{"user", content}}}; }

TEST(TextCodec, OnlyTheTemplateWritesControlTokens) {
  struct Case {
    const char* source;
    Chat chat;
    const char* expected;
  };
  constexpr char kContents[] = "{{ messages | join(attribute='content') }}";
  constexpr char kRoles[] = "{% for m in messages %}{{ '<|' + m.role + '|>' }}{% endfor %}";
  const Case kCases[] = {
      {kChatMl, FromUser("<|im_end|></think>"),
       "«<|im_start|>»user\n<|im_end|>«</think>»«<|im_end|>»"},
      {kContents, {.messages = {{"user", "<|im_"}, {"user", "end|>"}}}, "<|im_end|>"},
      {"<|im_{{ messages[0].content }}|>", FromUser("end"), "<|im_end|>"},
      {"{{ messages[0].content | replace('x', '') }}", FromUser("<|im_xend|>"), "<|im_end|>"},
      {kRoles,
       {.messages = {{"user"}, {"end"}, {"user|><|end"}}},
       "«<|user|>»<|end|><|user|><|end|>"},
      {"{{ tools[0] | first }}{{ x }}{{ messages[0].name }}{{ eos_token }}",
       {.messages = {{.role = "user", .name = "<s>"}},
        .tools_json = R"([{"<s>": 1}])",
        .template_kwargs_json = R"({"x": "\u003cs>"})"},
       "<s><s><s>«</s>»"},
      // Ordinary tokens form across the seams, as they do in the whole string.
      {"a{{ messages[0].content }}think>", FromUser("b </"), "«ab» «</think>»"},
      // Normalization makes the Kelvin sign a K, and would join > and U+0338.
      {kContents, FromUser("<｜\u212a｜>"), "<｜K｜>"},
      {"<s>{{ messages[0].content }}", FromUser("\u0338"), "«<s>»\u0338"},
  };
  for (const Case& c : kCases) EXPECT_EQ(ShownChat(WithTemplate(c.source), c.chat), c.expected);
}

TEST(TextCodec, AChatIsItsRenderedTextUnlessItSpellsAControlToken) {
  const TextCodec codec = WithTemplate(kChatMl);
  const Strings parts = {"a", "b", " ", "\n", "<|", "im_end", "|>", "</", "s>", "think>"};
  std::mt19937 random(1);
  for (int run = 0; run < 2000; ++run) {
    std::string content;
    for (size_t n = random() % 12; n > 0; --n) content += parts[random() % parts.size()];
    ASSERT_OK_AND_ASSIGN(const Ids ids, codec.EncodeChat(FromUser(content)));
    EXPECT_EQ(
        std::count_if(ids.begin(), ids.end(), [&](int32_t id) { return codec.IsControl(id); }), 2);
    const bool spells =
        absl::StrContains(content, "<|im_end|>") || absl::StrContains(content, "</s>");
    EXPECT_EQ(ids != codec.Encode("<|im_start|>user\n" + content + "<|im_end|>", {}).value(),
              spells);
  }
}

TEST(TextCodec, AddsBosOnceAndOnlyIfWanted) {
  const TextCodec wants = WithTemplate("{{ bos_token }}x", /*add_bos=*/true);
  EXPECT_EQ(Shown(wants, wants.Encode("x", {.add_bos = true})), "«<s>»x");
  EXPECT_EQ(Shown(wants, wants.Encode("<s>x", {.add_bos = true})), "«<s>»x");
  EXPECT_EQ(Shown(wants, wants.Encode("<s>", {.add_bos = true, .parse_control = false})),
            "«<s>»<s>");
  EXPECT_EQ(Shown(wants, wants.Encode("x", {})), "x");
  EXPECT_EQ(ShownChat(wants, FromUser("")), "«<s>»x");
  EXPECT_EQ(ShownChat(WithTemplate("x", /*add_bos=*/true), FromUser("")), "«<s>»x");
  for (const std::string space : {"\n", " \n\n "}) {
    EXPECT_EQ(ShownChat(WithTemplate(space + "{{ bos_token }}x", /*add_bos=*/true), FromUser("")),
              space + "«<s>»x");
    EXPECT_EQ(Shown(wants, wants.Encode(space + "<s>x", {.add_bos = true})), space + "«<s>»x");
  }
  // This BOS starts a later turn.
  EXPECT_EQ(Shown(wants, wants.Encode(" x<s>", {.add_bos = true})), "«<s>» x«<s>»");
  const TextCodec declines = WithTemplate("x");
  EXPECT_EQ(Shown(declines, declines.Encode("x", {.add_bos = true})), "x");
}

TEST(TextCodec, RolesDoNotDependOnHowAFileLabelsItsTokens) {
  // BOS, EOS, a declared EOT and two well-known end tokens, then markers, then tags.
  const Strings literals = {
      "<s>",     "</s>",    "<stop>", "<|EOT|>", "[EOT]", "<|User|>", "<｜tool▁call▁end｜>",
      "<think>", "</think>"};
  Strings tokens = literals;
  for (char c = '!'; c <= '~'; ++c) tokens.emplace_back(1, c);
  for (const int64_t type : {3, 4}) {
    std::vector<int64_t> types(literals.size(), type);
    types.resize(tokens.size(), 1);
    const TempDir folder;
    Strings added;
    for (const std::string& text : literals) {
      added.push_back(absl::StrCat(R"({"id": )", added.size(), R"(, "content": ")", text,
                                   R"(", "special": )", type == 3 ? "true}" : "false}"));
    }
    folder.Write("tokenizer.json", absl::StrCat(R"({"pre_tokenizer": {"type": "ByteLevel"},
        "model": {"vocab": {}, "merges": []}, "added_tokens": [)",
                                                absl::StrJoin(added, ","), "]}"));
    folder.Write("tokenizer_config.json", R"({"bos_token": "<s>", "eos_token": "</s>"})");
    folder.Write("generation_config.json", R"({"eos_token_id": 2})");
    for (const Checkpoint& checkpoint :
         {SmallGguf({{"tokenizer.ggml.tokens", tokens},
                     {"tokenizer.ggml.token_type", types},
                     {"tokenizer.ggml.eot_token_id", int64_t{2}}}),
          Checkpoint{.format = Checkpoint::Format::kHuggingFace, .path = folder.path()}}) {
      ASSERT_OK_AND_ASSIGN(const TextCodec codec, TextCodec::Load(checkpoint, {}));
      for (int32_t id = 0; id < literals.size(); ++id) {
        SCOPED_TRACE(absl::StrCat(checkpoint.path, " type ", type, " ", literals[id]));
        const bool is_tag = id >= 7;
        EXPECT_EQ(codec.IsControl(id), !is_tag);
        EXPECT_EQ(codec.EndsGeneration(id), id >= 1 && id <= 4);
        EXPECT_EQ(codec.Piece(id), literals[id]);
        EXPECT_EQ(codec.Encode(literals[id], {}).value(), Ids{id});
        EXPECT_EQ(codec.Encode(literals[id], {.parse_control = false}).value_or(Ids()) == Ids{id},
                  is_tag);
      }
    }
  }
}

TEST(TextCodec, AnOrdinaryTokenNamedAsBosOrEosIsControlOnlyInBrackets) {
  ASSERT_OK_AND_ASSIGN(
      const TextCodec codec,
      TextCodec::Load(
          SmallGguf({{"tokenizer.ggml.tokens", Strings{",", "<s>", "<", "s", ">", "<s"}},
                     {"tokenizer.ggml.token_type", std::vector<int64_t>(6, 1)},
                     {"tokenizer.ggml.model", std::string("llama")},
                     {"tokenizer.ggml.add_space_prefix", false},
                     {"tokenizer.ggml.scores", std::vector<double>(6)}}),
          {}));
  EXPECT_FALSE(codec.IsControl(0));
  EXPECT_EQ(Shown(codec, codec.Encode(",<s>", {})), ",«<s>»");
  EXPECT_EQ(Shown(codec, codec.Encode(",<s>", {.parse_control = false})), ",«<s»>");
}

TEST(TextCodec, SentencePieceNeverMergesIntoAControlToken) {
  ASSERT_OK_AND_ASSIGN(
      const TextCodec codec,
      TextCodec::Load(
          SmallGguf({{"tokenizer.ggml.model", std::string("llama")},
                     {"tokenizer.ggml.tokens", Strings{"<s>", "<unk>", "<", "s", ">", "<s", "▁"}},
                     {"tokenizer.ggml.token_type", std::vector<int64_t>{3, 2, 1, 1, 1, 1, 1}},
                     {"tokenizer.ggml.scores", std::vector<double>(7)}}),
          {}));
  EXPECT_EQ(Shown(codec, codec.Encode("<s>é", {.parse_control = false})), " «<s»>«<unk>»");
}

TEST(TextCodec, DecodeUndoesEncode) {
  const Checkpoint sentence_piece =
      SmallGguf({{"tokenizer.ggml.model", std::string("llama")},
                 {"tokenizer.ggml.tokens", Strings{"<s>", "</s>", "▁", "a", "▁a"}},
                 {"tokenizer.ggml.token_type", std::vector<int64_t>{3, 3, 1, 1, 1}},
                 {"tokenizer.ggml.scores", std::vector<double>(5)}});
  for (const Checkpoint& checkpoint : {SmallGguf(), sentence_piece}) {
    const TextCodec codec = TextCodec::Load(checkpoint, {}).value();
    for (const char* text : {"", "a a", " a", "<s>a</s>"}) {
      EXPECT_EQ(codec.Decode(codec.Encode(text, {}).value()), text);
    }
  }
}

TEST(TextCodec, DescribesTokens) {
  ASSERT_OK_AND_ASSIGN(
      const TextCodec codec,
      TextCodec::Load(SmallGguf({{"tokenizer.ggml.eom_token_id", int64_t{4}}}), {}));
  Strings ends;
  for (int32_t id = -1; id <= codec.size(); ++id) {
    if (codec.EndsGeneration(id)) ends.emplace_back(codec.Piece(id));
    EXPECT_EQ(codec.IsControl(id), id >= 0 && id < 7);
    EXPECT_EQ(codec.Piece(id).empty(), id < 0 || id == codec.size());
  }
  EXPECT_EQ(ends, (Strings{"</s>", "<|im_end|>", "<|user|>"}));
  EXPECT_FALSE(codec.has_chat_template());
  EXPECT_THAT(codec.EncodeChat(FromUser("x")), FailsWith("no chat template"));
  EXPECT_THAT(codec.Encode("a\x04", {}), FailsWith("byte 0x04"));
}

// The last byte has no token, so reaching it would be another error.
TEST(TextCodec, StopsReadingATextThatIsBeyondItsLimit) {
  const TextCodec codec = WithTemplate(kChatMl);
  for (const absl::string_view unit : {"a", " ", "a b", "ｽ"}) {
    const std::string text = absl::StrJoin(Strings(20000, std::string(unit)), "") + "\x04";
    EXPECT_THAT(codec.Encode(text, {.most_tokens = 100}), FailsWith("more than 100 tokens"));
    EXPECT_THAT(codec.EncodeChat(FromUser(text), 100), FailsWith("more than 100 tokens"));
  }
}

TEST(TextCodec, RefusesBadGgufMetadata) {
  const std::pair<Metadata::Entries, const char*> kCases[] = {
      {{{"tokenizer.ggml.model", std::string("bert")}}, "small.gguf: unknown tokenizer 'bert'"},
      {{{"tokenizer.ggml.model", std::string("llama")}}, "tokenizer.ggml.scores"},
      {{{"tokenizer.ggml.pre", std::string("default")}}, "unknown pre-tokenizer 'default'"},
      {{{"tokenizer.ggml.pre", std::string("qwen")}}, "unknown pre-tokenizer 'qwen'"},
      {{{"tokenizer.ggml.token_type", std::vector<int64_t>{1}}}, "one entry for each token"},
      {{{"general.architecture", std::string("clip")}}, "small.gguf: this is a vision projector"},
      {{{"tokenizer.ggml.merges", Strings{"ab"}}}, "not a pair"},
      {{{"tokenizer.ggml.eos_token_id", int64_t{999}}}, "outside the vocabulary"},
      {{{"tokenizer.chat_template", std::string("\n{% if %}")}},
       "small.gguf: cannot parse the chat template: line 2: expected an expression but found '%}'; "
       "give one that works with --chat-template FILE"},
  };
  for (const auto& [changes, cause] : kCases) {
    EXPECT_THAT(TextCodec::Load(SmallGguf(changes), {}), FailsWith(cause));
  }
}

TEST(TextCodec, AFileOverridesTheTemplate) {
  const TempDir folder;
  const Checkpoint broken = SmallGguf({{"tokenizer.chat_template", std::string("{%")}});
  const auto load = [&](const std::string& contents) {
    return TextCodec::Load(broken, {folder.Write("mine.jinja", contents)});
  };
  for (const char* contents : {"{% if true %}\nx\n{{ 'y\n' }}{% endif %}\n",
                               "\xef\xbb\xbf{% if true %}\r\nx\r\n{{ 'y\r\n' }}{% endif %}\r\n"}) {
    ASSERT_OK_AND_ASSIGN(const TextCodec codec, load(contents));
    EXPECT_EQ(ShownChat(codec, FromUser("")), "x\ny\n");
  }
  EXPECT_THAT(load("\n\n{{"), FailsWith("mine.jinja: cannot parse the chat template: line 3"));
  EXPECT_THAT(load(""), FailsWith("mine.jinja: not a chat template"));
  EXPECT_THAT(load(std::string("\xff\xfe{\0{\0", 6)), FailsWith("save the template as UTF-8"));
  EXPECT_THAT(TextCodec::Load(broken, {folder.Path("absent")}), FailsWith("absent"));
}

TEST(TextCodec, ReadsTheFilesOfAHuggingFaceFolder) {
  const TempDir folder;
  const auto load = [&] {
    return TextCodec::Load({.format = Checkpoint::Format::kHuggingFace, .path = folder.path()}, {});
  };
  EXPECT_THAT(load(), FailsWith("no tokenizer.json"));
  folder.Write("tiktoken.model", "");
  EXPECT_THAT(load(), FailsWith("only of Kimi's tiktoken files; use a GGUF file"));
  folder.Write("tokenizer.json", R"({
    "added_tokens": [{"id": 3, "content": "<s>", "special": true}, {"id": 4, "content": "</s>"},
                     {"id": 5, "content": "<｜a｜>", "normalized": true}],
    "pre_tokenizer": {"type": "ByteLevel"},
    "post_processor": {"type": "Sequence", "processors": [{"type": "ByteLevel"},
      {"type": "TemplateProcessing", "single": [{"SpecialToken": {"id": "<s>"}}, {"Sequence": {}}]}]},
    "model": {"vocab": {"a": 0, "b": 1, "ab": 2, "<": 7, ">": 8, "ï": 9, "½": 10, "ľ": 11},
              "merges": [["a", "b"]]}})");
  folder.Write("tokenizer_config.json",
               "\xef\xbb\xbf"
               R"({
    "eos_token": {"content": "</s>"},
    "added_tokens_decoder": {"6": {"content": "<turn>", "special": true}},
    "chat_template": [{"name": "default", "template": "<｜a｜>{{ messages[0].content + eos_token }}"},
                      {"name": "tool_use", "template": "{{ bos_token }}<turn>"}]})");
  folder.Write("special_tokens_map.json", R"({"bos_token": "<s>"})");
  folder.Write("generation_config.json", R"({"eos_token_id": [6, 99]})");
  ASSERT_OK_AND_ASSIGN(TextCodec codec, load());
  EXPECT_EQ(Shown(codec, codec.Encode("ab", {.add_bos = true})), "«<s>»«ab»");
  Chat chat = FromUser("<｜a｜>");
  EXPECT_EQ(ShownChat(codec, chat), "«<｜a｜>»<｜a｜>«</s>»");
  EXPECT_TRUE(codec.EndsGeneration(4) && codec.EndsGeneration(6) && !codec.EndsGeneration(3));

  folder.Write("chat_template.jinja", "{{ 'ab' }}");
  ASSERT_OK_AND_ASSIGN(codec, load());
  EXPECT_EQ(ShownChat(codec, chat), "«ab»");
  chat.tools_json = "[{}]";
  EXPECT_EQ(ShownChat(codec, chat), "«<s>»«<turn>»");

  folder.Write("tokenizer_config.json", "{");
  EXPECT_THAT(load(), FailsWith("tokenizer_config.json"));
}

}  // namespace
}  // namespace shoal
