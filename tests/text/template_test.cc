#include "model/text/jinja/template.h"

#include <filesystem>
#include <nlohmann/json.hpp>

#include "absl/strings/str_replace.h"
#include "common/file.h"
#include "model/text/chat_template.h"
#include "model/text/jinja/json_input.h"
#include "tests/support/status_matchers.h"
#include "tests/text/golden_files.h"

namespace shoal {
namespace {

using Json = nlohmann::ordered_json;

Json ReadGolden(absl::string_view name) { return Json::parse(ReadFile(GoldenPath(name)).value()); }

// The moment at which the golden files were rendered.
absl::Time Now() {
  return absl::FromCivil(absl::CivilSecond(2025, 3, 9, 14, 5, 7), absl::UTCTimeZone());
}

absl::StatusOr<TracedText> Render(absl::string_view source, absl::string_view variables = "{}",
                                  const jinja::Limits& limits = {}) {
  SHOAL_ASSIGN_OR_RETURN(const jinja::Template parsed, jinja::Template::Parse(source));
  jinja::Runtime rt(limits);
  SHOAL_ASSIGN_OR_RETURN(const jinja::Value dict, jinja::ParseJson(rt, variables));
  return parsed.Render(rt, dict, Now());
}

// The text with the caller's stretches in «», or the error.
std::string Marked(const absl::StatusOr<TracedText>& text) {
  if (!text.ok()) return std::string(text.status().message());
  std::string marked;
  for (size_t i = 0; i < text->size(); ++i) {
    const bool callers = text->OriginOf(i, 1) == Origin::kCaller;
    absl::StrAppend(&marked, callers ? "«" : "", text->bytes().substr(i, 1), callers ? "»" : "");
  }
  return absl::StrReplaceAll(marked, {{"»«", ""}});
}

std::string Repeated(absl::string_view text, int times) {
  std::string repeated;
  for (int i = 0; i < times; ++i) absl::StrAppend(&repeated, text);
  return repeated;
}

TEST(Jinja, RendersAndFailsAsJinja2Does) {
  const Json golden = ReadGolden("jinja_cases.json");
  ASSERT_GT(golden["cases"].size(), 100);
  for (const Json& entry : golden["cases"]) {
    const std::string source = entry[0];
    SCOPED_TRACE(source);
    const absl::StatusOr<TracedText> text = Render(source, golden["variables"].dump());
    if (entry[1].is_null()) {
      EXPECT_THAT(text, FailsWith("line 1: "));
    } else {
      ASSERT_OK(text);
      EXPECT_EQ(text->bytes(), entry[1].get<std::string>());
    }
  }
}

TEST(Jinja, ErrorsNameTheLineAndTheCause) {
  const std::pair<const char*, const char*> kCases[] = {
      {"a\n{{ 1 + }}", "line 2: expected an expression but found '}}'"},
      {"a\r\n\r\n{% frob %}", "line 3: unexpected tag 'frob'"},
      {"\n{% if x %}\na\nb",
       "line 4: expected 'endif' for the block opened on line 2 but found the end"},
      {"{#\n\n#}{{ 'a\n' | frob }}", "line 4: unknown filter 'frob'"},
      {"\n{{ 'a }}\n\n", "line 2: a string is not closed"},
      {"{{ 1 -}}\n\n{{ a.b }}", "line 3: 'a' is undefined"},
      {"{% macro f() %}\n{{ raise_exception('No.') }}{% endmacro %}\n{{ f() }}", "line 2: No."},
      {"{{ 2 ** 63 }}", "line 1: an integer does not fit in 64 bits"},
  };
  for (const auto& [source, message] : kCases) EXPECT_EQ(Marked(Render(source)), message);
}

TEST(Jinja, TracesTheCallersBytes) {
  const std::pair<const char*, const char*> kCases[] = {
      {"'<' + a ~ '>'", "<«x,y»>"},
      {"('<' + a + '>')[2:]", "«,y»>"},
      {"('<' + a)[::-1]", "«y,x»<"},
      {"('<' + a)[1] * 2", "«xx»"},
      {"('<' + a + '>').split(',') | join('|')", "<«x»|«y»>"},
      {"('<' + a).partition(',') | join", "<«x,y»"},
      {"a.replace(',', ';') + '<>'.replace('>', a)", "«x»;«y»<«x,y»"},
      {"(' <' + a + ' ') | trim | upper", "<«X,Y»"},
      {"('<' + a).strip('y') | list | join", "<«x,»"},
      {"[d, 't'] | tojson", R"([{"«k»": "«v\n»"}, "t"])"},
      {"d", R"({'«k»': '«v\n»'})"},
      {"[1] | tojson(indent=a)", "[\n«x,y»1\n]"},
      {"'<%s>' % a + '<{}>'.format(a) + a.format()", "<«x,y»><«x,y»>«x,y»"},
      {"dict(**d) | first", "«k»"},
      {"strftime_now(a + '%Y') + strftime_now('%Y')", "«x,y2025»2025"},
  };
  for (const auto& [expression, marked] : kCases) {
    EXPECT_EQ(Marked(Render(absl::StrCat("{{ ", expression, " }}"),
                            R"({"a": "x,y", "d": {"k": "v\n"}})")),
              marked);
  }
  EXPECT_EQ(Marked(Render(
                "{% macro f(v) %}<{{ v }}{% endmacro %}{% set t %}{{ f(a) }}>{% endset %}{{ t }}",
                R"({"a": "x"})")),
            "<«x»>");
}

TEST(Jinja, BoundsWhatATemplateCanConsume) {
  const auto loop = [](absl::string_view start, absl::string_view step,
                       absl::string_view end = "") {
    return absl::StrCat("{% set ns = namespace(v=", start, ") %}{% for i in range(50000) %}",
                        "{% set ns.v = ", step, " %}{% endfor %}", end);
  };
  const std::pair<std::string, const char*> kCases[] = {
      {"{{" + Repeated("(", 100000), "too deep"},
      {"{{" + Repeated("not -", 100000), "too deep"},
      {"{{ 1" + Repeated("+1", 100000) + "}}", "too deep"},
      {"{{ a" + Repeated("|e", 100000) + "}}", "too deep"},
      {Repeated("{% if 1 %}", 50000), "too deep"},
      {"{% set " + Repeated("(", 100000), "too deep"},
      {Repeated("a", 2 << 20), "larger than 1 MiB"},
      {"{% macro f() %}{{ f() }}{% endmacro %}{{ f() }}", "too deep"},
      {"{% set l = [] %}{{ l.append(l) }}{{ l }}", "too deep"},
      {loop("[]", "[ns.v]", "{{ ns.v | tojson }}"), "too deep"},
      {loop("'a'", "ns.v + ns.v"), "grows beyond"},
      {loop("[1]", "ns.v + ns.v"), "memory"},
      {loop("[]", "[ns.v, 'a' * 100 ~ i]"), "steps"},
      {"{{ 'a' * 10 ** 18 }}", "grows beyond"},
      {"{{ [] * 10 ** 18 }}", "steps"},
      {"{{ 1 ** (10 ** 18) }}", "steps"},
      {"{{ [1] | tojson(indent=10 ** 18) }}", "grows beyond"},
      {"{% for a in range(9999) %}{% for b in range(9999) %}{% endfor %}{% endfor %}", "steps"},
  };
  const jinja::Limits limits{.steps = 3'000'000, .text_bytes = 1 << 20, .memory_bytes = 1 << 24};
  for (const auto& [source, cause] : kCases) {
    EXPECT_THAT(Render(source, "{}", limits), FailsWith(cause)) << source.substr(0, 100);
  }
}

Chat MakeChat(const Json& json) {
  const auto dumped = [](const Json& object, const char* key) {
    return object.contains(key) ? object[key].dump() : "";
  };
  Chat chat{.tools_json = dumped(json, "tools"),
            .template_kwargs_json = dumped(json, "kwargs"),
            .add_generation_prompt = json.value("add_generation_prompt", true),
            .now = Now()};
  for (const Json& m : json["messages"]) {
    chat.messages.push_back({m["role"], m["content"], m.value("reasoning_content", ""),
                             m.value("name", ""), m.value("tool_call_id", ""),
                             dumped(m, "tool_calls")});
  }
  return chat;
}

absl::StatusOr<TracedText> RenderChat(absl::string_view source, const Chat& chat) {
  SHOAL_ASSIGN_OR_RETURN(
      const ChatTemplate parsed,
      ChatTemplate::Parse(source, {{"bos_token", "<s>"}, {"eos_token", "</s>"}}));
  return parsed.Render(chat);
}

TEST(ChatTemplate, PublishersTemplatesRenderAsInTransformers) {
  const std::string folder = OutsideDataPath("chat-templates/");
  if (!std::filesystem::exists(folder)) GTEST_SKIP() << folder << " is not here";
  const Json golden = ReadGolden("chats.json");
  ASSERT_GE(golden["digests"].size(), 11);
  for (const auto& entry : golden["digests"].items()) {
    ASSERT_OK_AND_ASSIGN(const std::string clean, ReadFile(folder + entry.key()));
    const std::string from_windows = "\xef\xbb\xbf" + absl::StrReplaceAll(clean, {{"\n", "\r\n"}});
    for (const std::string& source : {clean, from_windows}) {
      for (size_t i = 0; i < golden["chats"].size(); ++i) {
        const absl::StatusOr<TracedText> text = RenderChat(source, MakeChat(golden["chats"][i]));
        EXPECT_EQ(text.ok() ? Json(Digest(text->bytes())) : Json(), entry.value()[i])
            << entry.key() << ", chat " << i << ":\n"
            << Marked(text);
      }
    }
  }
}

TEST(ChatTemplate, GivesToolCallsInTheFormThatTheTemplateReads) {
  const Chat chat{
      .messages = {{.role = "assistant",
                    .tool_calls_json = R"([{"function": {"arguments": "{\"b\":1,\"a\":2}"}}])"}}};
  const auto render = [&](absl::string_view condition, absl::string_view expression) {
    return Marked(RenderChat(
        absl::StrCat("{% for m in messages if ", condition, " %}", "{% for c in m.tool_calls %}{{ ",
                     expression, " }}{% endfor %}{% endfor %}"),
        chat));
  };
  EXPECT_EQ(render("m.content is string", "c.function.arguments | tojson"),
            R"({"«b»": 1, "«a»": 2})");
  EXPECT_EQ(render("m.content is none", "'=' + c.function.arguments"), R"(=«{"b":1,"a":2}»)");
}

TEST(ChatTemplate, RefusesMalformedChats) {
  const std::vector<ChatMessage> hi = {{.role = "user", .content = "Hi"}};
  const std::pair<Chat, const char*> kCases[] = {
      {{}, "no messages"},
      {{.messages = hi, .tools_json = "[{"}, "tools: not valid JSON"},
      {{.messages = hi, .tools_json = "{}"}, "tools must be a JSON array"},
      {{.messages = hi, .tools_json = Repeated("[", 100000)}, "nested more than"},
      {{.messages = hi, .template_kwargs_json = "[]"}, "must be a JSON object"},
      {{.messages = hi, .template_kwargs_json = R"({"bos_token": ""})"}, "cannot set bos_token"},
      {{.messages = {{.role = "assistant", .tool_calls_json = "[1]"}}}, "messages[0]: a tool call"},
  };
  for (const auto& [chat, cause] : kCases)
    EXPECT_THAT(RenderChat("{{ 1 }}", chat), FailsWith(cause));
  EXPECT_EQ(Marked(RenderChat("{{ tools }}", {.messages = hi, .tools_json = " [ ] "})), "None");
}

}  // namespace
}  // namespace shoal
