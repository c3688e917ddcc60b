#include <unistd.h>

#include <iostream>

#include "absl/strings/ascii.h"
#include "cli/conversation.h"
#include "cli/hosting.h"
#include "cli/report.h"
#include "common/status_macros.h"

namespace shoal {
namespace {

class RunCommand final : public Command {
 public:
  void Declare(Flags& flags) override {
    // Any free ports will do, and the terminal is for the answer.
    flags_.grpc.port = flags_.http.port = 0;
    flags_.log_level = LogLevel::kWarning;
    flags_.Declare(flags, /*with_local_workers=*/true);
    conversation_.Declare(flags);
  }

  // A signal needs no handling: it ends this process, and the workers end with it.
  absl::Status Run() override {
    SHOAL_ASSIGN_OR_RETURN(ServedModel model, flags_.OpenModel());
    const bool chatting = !conversation_.prompt() && isatty(STDIN_FILENO) != 0;
    if (!chatting) SHOAL_RETURN_IF_ERROR(conversation_.ReadPrompt());
    const absl::Notification never;
    SHOAL_ASSIGN_OR_RETURN(const auto cluster,
                           LocalCluster::Start(std::move(model), flags_, never));
    const Client client(cluster->address().ToString());
    SHOAL_RETURN_IF_ERROR(PrintCluster(client, std::cerr));
    std::cerr << "\n";
    if (!chatting) return conversation_.Ask(client, *conversation_.prompt());

    std::cerr << "Type a message. Ctrl-D ends the chat.\n";
    for (std::string line; std::cerr << "> " && std::getline(std::cin, line);) {
      if (absl::StripAsciiWhitespace(line).empty()) continue;
      const absl::Status status = conversation_.Ask(client, line);
      if (!status.ok()) std::cerr << "shoal: " << Printable(status.message()) << "\n";
    }
    std::cerr << "\n";
    return absl::OkStatus();
  }

 private:
  HostingFlags flags_;
  Conversation conversation_;
};

}  // namespace

std::unique_ptr<Command> MakeRunCommand() { return std::make_unique<RunCommand>(); }

}  // namespace shoal
