#ifndef SHOAL_CLI_TERMINAL_CONVERSATION_H_
#define SHOAL_CLI_TERMINAL_CONVERSATION_H_

#include <deque>
#include <string>

#include "cli/flags/request_flags.h"
#include "client/client.h"

namespace shoal {

// The turns of a chat, as many of the latest as the context holds.
class Conversation {
 public:
  explicit Conversation(const Client& client) : client_(client) {}

  // Prints the reply as it comes. The turn is remembered if it succeeds, or if `call` stops it
  // after some of the answer.
  absl::Status Ask(const std::string& prompt, const RequestFlags& flags,
                   const CallOptions& call = {});

  int turns_taken() const { return turns_taken_; }  // Also those since forgotten.
  void Forget() { Drop(turns_.size()); }

 private:
  struct Turn {
    v1::ChatMessage question;
    v1::ChatMessage answer;
  };

  // Without the first `skipped` turns.
  v1::ChatRequest Request(const v1::ChatMessage& question, size_t skipped,
                          const RequestFlags& flags) const;
  // How many turns must go for the reply to have room.
  absl::StatusOr<size_t> TurnsToDrop(const std::string& prompt,
                                     const v1::GenerationOptions& options,
                                     const CallOptions& call) const;
  absl::StatusOr<int> CountTokens(const std::string& text, const CallOptions& call) const;
  void Drop(size_t turns);

  const Client& client_;
  std::deque<Turn> turns_;
  int turns_taken_ = 0;
  // The prompt of the last reply that finished, and the turns up to and including that reply's.
  int counted_tokens_ = 0;
  size_t counted_turns_ = 0;
};

}  // namespace shoal

#endif  // SHOAL_CLI_TERMINAL_CONVERSATION_H_
