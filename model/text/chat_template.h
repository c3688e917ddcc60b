#ifndef SHOAL_MODEL_TEXT_CHAT_TEMPLATE_H_
#define SHOAL_MODEL_TEXT_CHAT_TEMPLATE_H_

#include <map>
#include <string>
#include <utility>

#include "absl/status/statusor.h"
#include "absl/strings/string_view.h"
#include "model/text/chat.h"
#include "model/text/jinja/template.h"
#include "model/text/traced_text.h"

namespace shoal {

// Renders a chat with the variables that transformers gives a template. Thread-safe.
class ChatTemplate {
 public:
  // Template variables such as bos_token, and their text.
  using NamedTokens = std::map<std::string, std::string>;

  static absl::StatusOr<ChatTemplate> Parse(absl::string_view source, NamedTokens tokens);

  // Everything from `chat` is marked as the caller's, except the well-known names of roles.
  absl::StatusOr<TracedText> Render(const Chat& chat) const;

 private:
  // Templates disagree on what a message with tool calls looks like.
  struct ToolCallForm {
    bool arguments_as_text = false;  // and not as a dict
    bool empty_content_as_none = false;
  };

  ChatTemplate(jinja::Template parsed, NamedTokens tokens)
      : template_(std::move(parsed)), tokens_(std::move(tokens)) {}

  void ChooseToolCallForm();
  absl::StatusOr<jinja::Value> MakeMessage(jinja::Runtime& rt, const ChatMessage& message) const;
  absl::StatusOr<jinja::Value> MakeVariables(jinja::Runtime& rt, const Chat& chat) const;

  jinja::Template template_;
  NamedTokens tokens_;
  ToolCallForm form_;
};

}  // namespace shoal

#endif  // SHOAL_MODEL_TEXT_CHAT_TEMPLATE_H_
