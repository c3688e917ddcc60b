#include "cli/terminal/chat.h"

#include <algorithm>
#include <future>
#include <iostream>

#include "absl/strings/ascii.h"
#include "absl/strings/str_split.h"
#include "absl/strings/strip.h"
#include "cli/terminal/chat_settings.h"
#include "cli/terminal/conversation.h"
#include "cli/terminal/line_editor.h"
#include "cli/terminal/terminal_text.h"
#include "common/environment.h"
#include "common/status_macros.h"

namespace shoal {
namespace {

constexpr absl::string_view kFence = R"(""")";
constexpr auto kKeyboardPeriod = std::chrono::milliseconds(20);
constexpr char kHelp[] = R"(  /system [TEXT]     Set the system message, or show it
  /set NAME VALUE    Change a flag, as in /set temperature 0.2; /set lists them
  /unset NAME        Undo that
  /clear             Forget the conversation
  /bye               Leave, as Ctrl-D does

  Ctrl-C             Stop the reply, or drop what you have typed
  Alt-Enter          Start a new line. So does Enter between """ and """
  Up, Down, Ctrl-R   Find an earlier message
)";

struct FirstAndRest {
  absl::string_view first;
  absl::string_view rest;
};

FirstAndRest SplitFirstWord(absl::string_view text) {
  const size_t end = std::min(text.find_first_of(" \t\n"), text.size());
  return {text.substr(0, end), absl::StripAsciiWhitespace(text.substr(end))};
}

// A message may well begin with a path, or a comment in C.
bool IsCommand(absl::string_view text) {
  absl::string_view word = SplitFirstWord(text).first;
  return absl::ConsumePrefix(&word, "/") &&
         (word == "?" || std::ranges::all_of(word, absl::ascii_isalpha));
}

size_t CountFences(absl::string_view text) {
  const auto parts = absl::StrSplit(text, kFence);
  return std::distance(parts.begin(), parts.end()) - 1;
}

bool HasOpenFence(absl::string_view text) {
  return (IsCommand(text) || absl::StartsWith(text, kFence)) && CountFences(text) % 2 == 1;
}

// With more than two, they may be the docstrings of a pasted program.
std::string WithoutFences(absl::string_view text) {
  absl::string_view inner = absl::StripTrailingAsciiWhitespace(text);
  if (CountFences(text) != 2 || !absl::ConsumePrefix(&inner, kFence) ||
      !absl::ConsumeSuffix(&inner, kFence)) {
    return std::string(text);
  }
  return std::string(absl::StripSuffix(absl::StripPrefix(inner, "\n"), "\n"));
}

void Report(const absl::Status& status) {
  if (!status.ok()) std::cerr << "shoal: " << TerminalText(Printable(status.message())) << "\n";
}

class ChatLoop {
 public:
  ChatLoop(const Client& client, ChatSettings& settings, LineEditor& editor)
      : conversation_(client), settings_(settings), editor_(editor) {}

  absl::Status Run(const std::function<absl::Status()>& check_serving) {
    std::cerr << "Type a message. /help lists the commands, and /bye or Ctrl-D ends the chat.\n";
    while (!leaving_) {
      const absl::StatusOr<std::string> text = editor_.Read();
      if (absl::IsCancelled(text.status())) {
        std::cerr << Faint("[/bye or Ctrl-D ends the chat]") << "\n";
        continue;
      }
      if (!text.ok()) break;
      const std::string message = WithoutFences(*text);
      if (absl::StripAsciiWhitespace(message).empty()) continue;
      Report(WithContext(editor_.history().Add(*text), "the history will not be saved"));
      if (IsCommand(*text)) {
        Report(RunCommand(SplitFirstWord(*text)));
        continue;
      }
      SHOAL_RETURN_IF_ERROR(check_serving());
      absl::Status answered = Answer(message);
      if (!std::cout) return answered;
      if (!answered.ok()) SHOAL_RETURN_IF_ERROR(check_serving());  // It knows the cause.
      Report(answered);
      std::cerr << "\n";
    }
    return absl::OkStatus();
  }

 private:
  absl::Status Answer(const std::string& message) {
    const int turns = conversation_.turns_taken();
    std::stop_source stop;
    std::future<absl::Status> reply = std::async(std::launch::async, [&] {
      return conversation_.Ask(message, settings_.flags(), {.stop = stop.get_token()});
    });
    while (reply.wait_for(kKeyboardPeriod) != std::future_status::ready) {
      if (!stop.stop_requested() && editor_.keyboard().Interrupted()) stop.request_stop();
    }
    absl::Status status = reply.get();
    if (conversation_.turns_taken() > turns) settings_.ForgetImages();
    if (!absl::IsCancelled(status)) return status;
    std::cerr << Faint("[stopped]") << "\n";
    return absl::OkStatus();
  }

  absl::Status RunCommand(const FirstAndRest& words) {
    const auto& [command, argument] = words;
    if (command == "/set") return Set(argument);
    if (command == "/unset") {
      return argument.empty() ? absl::InvalidArgumentError("/unset needs a name")
                              : settings_.Unset(argument);
    }
    if (command == "/system") return System(argument);
    const bool help = command == "/help" || command == "/?" || command == "/";
    const bool leave = command == "/bye" || command == "/exit" || command == "/quit";
    if (!help && !leave && command != "/clear") {
      return absl::InvalidArgumentError(absl::StrCat(
          "there is no command ", command, " (see /help); to send it, put a space before it"));
    }
    if (!argument.empty())
      return absl::InvalidArgumentError(absl::StrCat("nothing may follow ", command));
    leaving_ = leave;
    if (help) std::cerr << kHelp;
    if (command == "/clear") {
      conversation_.Forget();
      std::cerr << Faint("[the conversation is forgotten]") << "\n";
    }
    return absl::OkStatus();
  }

  absl::Status Set(absl::string_view argument) {
    FirstAndRest words = SplitFirstWord(argument);
    if (words.first == "parameter") words = SplitFirstWord(words.rest);  // As Ollama has it.
    if (!words.first.empty()) return settings_.Set(words.first, WithoutFences(words.rest));
    std::cerr << TerminalText(settings_.Describe());
    return absl::OkStatus();
  }

  absl::Status System(absl::string_view text) {
    if (!text.empty()) return settings_.Set("system", WithoutFences(text));
    std::cerr << TerminalText(settings_.flags().system().value_or(
                     "None is set, so the model's own applies, if it has one."))
              << "\n";
    return absl::OkStatus();
  }

  Conversation conversation_;
  ChatSettings& settings_;
  LineEditor& editor_;
  bool leaving_ = false;
};

}  // namespace

void ChatFlags::Declare(Flags& flags) {
  flags.WithVariables().Switch("--no-history", no_history,
                               "Keep what is typed in a chat out of the history file");
}

absl::Status RunChat(const Client& client, const RequestFlags& request, const ChatFlags& flags,
                     const std::function<absl::Status()>& check_serving) {
  SHOAL_ASSIGN_OR_RETURN(const v1::ModelInfo model, client.GetModelInfo());
  SHOAL_RETURN_IF_ERROR(request.Check(model.vocab(), model.max_context()));
  if (model.embeds()) {
    return absl::FailedPreconditionError(
        "the model gives embeddings and no text, so it cannot chat");
  }
  ChatSettings settings(request, model);
  const std::string history =
      EnvironmentPath("XDG_STATE_HOME", "~/.local/state") + "/shoal/history";
  SHOAL_ASSIGN_OR_RETURN(const auto editor,
                         LineEditor::Open({.history_file = flags.no_history ? "" : history,
                                           .is_unfinished = HasOpenFence}));
  return ChatLoop(client, settings, *editor).Run(check_serving);
}

}  // namespace shoal
