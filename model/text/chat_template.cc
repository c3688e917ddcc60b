#include "model/text/chat_template.h"

#include <algorithm>
#include <vector>

#include "absl/strings/match.h"
#include "absl/strings/str_cat.h"
#include "common/status_macros.h"
#include "model/text/jinja/json_input.h"
#include "model/text/jinja/operators.h"

namespace shoal {
namespace {

using jinja::Kind;
using jinja::Runtime;
using jinja::Value;

// Some templates build a control token from a role, as '<|' + role + '|>'. Only these roles may.
constexpr absl::string_view kTrustedRoles[] = {"system", "developer", "user",    "assistant",
                                               "tool",   "function",  "ipython", "observation"};

void Set(Runtime& rt, const Value& dict, absl::string_view key, const Value& value) {
  SetItem(rt, dict, rt.String(key), value);
}

// None if there is nothing in it, since templates ask only whether it is none.
absl::StatusOr<Value> ParseField(Runtime& rt, absl::string_view json, Kind kind,
                                 absl::string_view field) {
  if (json.empty()) return Value::None();
  const absl::StatusOr<Value> value = jinja::ParseJson(rt, json);
  if (!value.ok()) return WithContext(value.status(), field);
  if (!value->is(kind) && !value->is(Kind::kNone)) {
    return absl::InvalidArgumentError(
        absl::StrCat(field, " must be a JSON ", kind == Kind::kList ? "array" : "object"));
  }
  return value->truthy() ? *value : Value::None();
}

// OpenAI's API sends a call's arguments as JSON text. Text that is no object is left as it is.
void DecodeArguments(Runtime& rt, const Value& call) {
  const Value function = GetAttribute(rt, call, "function");
  if (!function.is(Kind::kDict)) return;
  const absl::StatusOr<Value> arguments =
      jinja::ParseJson(rt, GetAttribute(rt, function, "arguments").bytes());
  if (arguments.ok() && arguments->is(Kind::kDict)) Set(rt, function, "arguments", *arguments);
}

}  // namespace

absl::StatusOr<ChatTemplate> ChatTemplate::Parse(absl::string_view source, NamedTokens tokens) {
  SHOAL_ASSIGN_OR_RETURN(jinja::Template parsed, jinja::Template::Parse(source));
  ChatTemplate result(std::move(parsed), std::move(tokens));
  result.ChooseToolCallForm();
  return result;
}

// Takes the first form in which a sample call gets through. DeepSeek-V3 and R1 drop a call whose
// content is not none and fail on arguments that are not text; most templates want the opposite.
void ChatTemplate::ChooseToolCallForm() {
  const Chat sample{.messages = {{.role = "user", .content = "Hello"},
                                 {.role = "assistant", .tool_calls_json = R"([{"id": "123456789",
                        "type": "function",
                        "function": {"name": "f", "arguments": "{\"x\": \"sample-argument\"}"}}])"}},
                    .add_generation_prompt = false};
  for (const bool as_none : {false, true}) {
    for (const bool as_text : {false, true}) {
      form_ = {.arguments_as_text = as_text, .empty_content_as_none = as_none};
      const absl::StatusOr<TracedText> text = Render(sample);
      if (text.ok() && absl::StrContains(text->bytes(), "sample-argument")) return;
    }
  }
  form_ = {};
}

absl::StatusOr<Value> ChatTemplate::MakeMessage(Runtime& rt, const ChatMessage& message) const {
  SHOAL_ASSIGN_OR_RETURN(const Value calls,
                         ParseField(rt, message.tool_calls_json, Kind::kList, "tool_calls"));
  const bool trusted = std::count(std::begin(kTrustedRoles), std::end(kTrustedRoles), message.role);
  const bool no_content = calls.truthy() && message.content.empty() && form_.empty_content_as_none;
  Value dict = rt.Dict({}, {});
  Set(rt, dict, "role", rt.String(message.role, trusted ? Origin::kTrusted : Origin::kCaller));
  Set(rt, dict, "content",
      no_content ? Value::None() : rt.String(message.content, Origin::kCaller));
  const std::pair<absl::string_view, absl::string_view> optional_fields[] = {
      {"reasoning_content", message.reasoning_content},
      {"thinking", message.reasoning_content},  // gpt-oss's name for it
      {"name", message.name},
      {"tool_call_id", message.tool_call_id}};
  for (const auto& [key, text] : optional_fields) {
    if (!text.empty()) Set(rt, dict, key, rt.String(text, Origin::kCaller));
  }
  for (const Value& call : calls.items()) {
    if (!call.is(Kind::kDict))
      return absl::InvalidArgumentError("a tool call must be a JSON object");
    if (!form_.arguments_as_text) DecodeArguments(rt, call);
  }
  if (calls.truthy()) Set(rt, dict, "tool_calls", calls);
  return dict;
}

absl::StatusOr<Value> ChatTemplate::MakeVariables(Runtime& rt, const Chat& chat) const {
  std::vector<Value> messages;
  for (size_t i = 0; i < chat.messages.size() && rt.ok(); ++i) {
    const absl::StatusOr<Value> message = MakeMessage(rt, chat.messages[i]);
    if (!message.ok()) return WithContext(message.status(), absl::StrCat("messages[", i, "]"));
    messages.push_back(*message);
  }
  SHOAL_ASSIGN_OR_RETURN(const Value tools, ParseField(rt, chat.tools_json, Kind::kList, "tools"));
  Value variables = rt.Dict({}, {});
  Set(rt, variables, "messages", rt.List(std::move(messages)));
  Set(rt, variables, "tools", tools);
  Set(rt, variables, "add_generation_prompt", Value::Bool(chat.add_generation_prompt));
  for (const auto& [name, text] : tokens_) Set(rt, variables, name, rt.String(text));

  SHOAL_ASSIGN_OR_RETURN(const Value extra, ParseField(rt, chat.template_kwargs_json, Kind::kDict,
                                                       "chat_template_kwargs"));
  for (size_t i = 0; i < extra.keys().size(); ++i) {
    if (FindKey(rt, variables, extra.keys()[i])) {
      return absl::InvalidArgumentError(
          absl::StrCat("chat_template_kwargs cannot set ", extra.keys()[i].bytes()));
    }
    SetItem(rt, variables, extra.keys()[i], extra.items()[i]);
  }
  if (!FindName(rt, variables, "documents")) Set(rt, variables, "documents", Value::None());
  if (!rt.ok()) return absl::InvalidArgumentError("the chat is too large: " + rt.error());
  return variables;
}

absl::StatusOr<TracedText> ChatTemplate::Render(const Chat& chat) const {
  if (chat.messages.empty()) return absl::InvalidArgumentError("the chat has no messages");
  Runtime rt;
  SHOAL_ASSIGN_OR_RETURN(const Value variables, MakeVariables(rt, chat));
  absl::StatusOr<TracedText> text = template_.Render(rt, variables, chat.now);
  if (!text.ok()) return WithContext(text.status(), "the chat template cannot render this chat");
  return text;
}

}  // namespace shoal
