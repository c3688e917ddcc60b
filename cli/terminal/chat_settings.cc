#include "cli/terminal/chat_settings.h"

#include <algorithm>
#include <cstdlib>
#include <span>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "absl/strings/str_replace.h"
#include "absl/strings/strip.h"
#include "common/status_macros.h"

namespace shoal {
namespace {

DeclareFlags Declaring(RequestFlags& request) {
  return [&request](Flags& flags) { request.Declare(flags); };
}

}  // namespace

ChatSettings::ChatSettings(const RequestFlags& given, const v1::ModelInfo& model)
    : given_(given), model_(model), current_(given), names_(FlagNames(Declaring(current_))) {}

absl::Status ChatSettings::Set(absl::string_view name, const std::string& value) {
  SHOAL_ASSIGN_OR_RETURN(const std::string flag, FlagName(name));
  // As on a command line, the last one counts, unless the flag may be repeated.
  Changes changes = changes_;
  const char* home = std::getenv("HOME");  // No shell has seen this path.
  const bool at_home = flag == "image" && value.starts_with("~/") && home != nullptr;
  changes.emplace_back(flag, at_home ? home + value.substr(1) : value);
  return Apply(current_, std::move(changes), changes_.size());
}

absl::Status ChatSettings::Unset(absl::string_view name) {
  SHOAL_ASSIGN_OR_RETURN(const std::string flag, FlagName(name));
  Changes changes = changes_;
  if (std::erase_if(changes, [&](const auto& change) { return change.first == flag; }) == 0)
    return absl::InvalidArgumentError(flag + " has not been set in this chat");
  return Apply(given_, std::move(changes), /*applied=*/0);
}

void ChatSettings::ForgetImages() {
  given_.ForgetImages();
  current_.ForgetImages();
  std::erase_if(changes_, [](const auto& change) { return change.first == "image"; });
}

std::string ChatSettings::Describe() const {
  std::string text;
  for (const auto& [flag, value] : changes_) absl::StrAppend(&text, "  ", flag, " ", value, "\n");
  return absl::StrCat(text.empty() ? "" : "Set in this chat, in order:\n", text,
                      "Names: ", absl::StrJoin(names_, ", "), "\n");
}

absl::StatusOr<std::string> ChatSettings::FlagName(absl::string_view name) const {
  std::string flag = absl::StrReplaceAll(absl::StripPrefix(name, "--"), {{"_", "-"}});
  if (std::ranges::count(names_, flag) > 0) return flag;
  return absl::InvalidArgumentError(
      absl::StrCat("there is no setting '", name, "'; /set lists the names"));
}

absl::Status ChatSettings::Apply(RequestFlags request, Changes changes, size_t applied) {
  for (const auto& [flag, value] : std::span(changes).subspan(applied))
    SHOAL_RETURN_IF_ERROR(ParseFlag(Declaring(request), flag, value));
  SHOAL_RETURN_IF_ERROR(request.Check(model_.vocab(), model_.max_context()));
  current_ = std::move(request);
  changes_ = std::move(changes);
  return absl::OkStatus();
}

}  // namespace shoal
