#ifndef SHOAL_COORDINATOR_API_CHAT_PROMPT_H_
#define SHOAL_COORDINATOR_API_CHAT_PROMPT_H_

#include "absl/status/statusor.h"
#include "coordinator/api/request_path.h"
#include "model/text/text_codec.h"

namespace shoal {

// Turns chats into prompts, and says how to read their answers. Thread-safe.
class ChatPrompter {
 public:
  // Renders a few samples, to learn what the template does with tools.
  explicit ChatPrompter(const TextCodec& codec);

  absl::StatusOr<Prompt> Encode(const v1::ChatRequest& request, absl::Time now) const;

 private:
  const TextCodec& codec_;
  bool template_lists_tools_ = false;
  bool template_drops_calls_ = false;  // Those in the history then go into the content.
  absl::Status tool_support_;
};

}  // namespace shoal

#endif  // SHOAL_COORDINATOR_API_CHAT_PROMPT_H_
