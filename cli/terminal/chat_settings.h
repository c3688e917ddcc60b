#ifndef SHOAL_CLI_TERMINAL_CHAT_SETTINGS_H_
#define SHOAL_CLI_TERMINAL_CHAT_SETTINGS_H_

#include <string>
#include <utility>
#include <vector>

#include "cli/flags/request_flags.h"

namespace shoal {

// The command line's flags, with what /set has changed. A change that is refused changes nothing.
class ChatSettings {
 public:
  ChatSettings(const RequestFlags& given, const v1::ModelInfo& model);

  // `name` is a flag's, with dashes or underscores.
  absl::Status Set(absl::string_view name, const std::string& value);
  // Goes back to the command line's value.
  absl::Status Unset(absl::string_view name);

  // A picture goes with one message.
  void ForgetImages();

  const RequestFlags& flags() const { return current_; }
  // The changes, and the names that there are.
  std::string Describe() const;

 private:
  using Changes = std::vector<std::pair<std::string, std::string>>;

  absl::StatusOr<std::string> FlagName(absl::string_view name) const;
  // `request` has the first `applied` of them already.
  absl::Status Apply(RequestFlags request, Changes changes, size_t applied);

  RequestFlags given_;
  const v1::ModelInfo model_;
  RequestFlags current_;
  const std::vector<std::string> names_;
  Changes changes_;
};

}  // namespace shoal

#endif  // SHOAL_CLI_TERMINAL_CHAT_SETTINGS_H_
