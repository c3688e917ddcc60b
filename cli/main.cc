#include <openssl/crypto.h>

#include <CLI/App.hpp>
#include <CLI/Config.hpp>
#include <CLI/Formatter.hpp>
#include <iostream>
#include <span>

#include "absl/strings/str_join.h"
#include "absl/synchronization/mutex.h"
#include "cli/command.h"
#include "cli/completion/complete_word.h"
#include "cli/flags/flag_variables.h"
#include "cli/report/version.h"
#include "rpc/secrets.h"
#include "rpc/transport.h"

namespace shoal {
namespace {

int Fail(absl::string_view message, int exit_code) {
  LogSink().Write(absl::StrCat("shoal: ", Printable(message), "\n"));
  return exit_code;
}

// Other servers have such flags. The parser would refuse one too, but quote the secret.
absl::Status RefuseSecretFlags(std::span<char*> words) {
  for (const absl::string_view word : words) {
    if (word == "--") break;
    const absl::string_view flag = word.substr(0, word.find('='));
    if (flag != "--api-key" && flag != "--cluster-token") continue;
    return absl::InvalidArgumentError(absl::StrCat(
        "there is no ", flag, ", since every user of a host can read a command line; give ", flag,
        "-file FILE, or set ", flag == "--api-key" ? kApiKeyVariable : kClusterTokenVariable));
  }
  return absl::OkStatus();
}

int Main(int argc, char** argv) {
  SilenceGrpcLog();
  // gRPC's threads may still be using OpenSSL while the program exits.
  OPENSSL_init_crypto(OPENSSL_INIT_NO_ATEXIT, nullptr);
  // Debian's abseil is built with this debugging aid on, and it slows every lock.
  absl::SetMutexDeadlockDetectionMode(absl::OnDeadlockCycle::kIgnore);

  CLI::App app("Serves one language model from many unequal devices.", "shoal");
  app.set_version_flag("--version", VersionText());
  app.require_subcommand(0, 1);
  FlagVariables variables;
  std::map<const CLI::App*, std::unique_ptr<Command>> commands;
  const auto add = [&](const char* name, std::unique_ptr<Command> command, const char* help) {
    CLI::App* subcommand = app.add_subcommand(name, help);
    Flags flags(*subcommand, variables);
    command->Declare(flags);
    commands[subcommand] = std::move(command);
  };
  add("run", MakeRunCommand(), "Start a local cluster, answer or chat, and stop it");
  add("serve", MakeServeCommand(), "Run a coordinator, and a worker for each local device");
  add("coordinator", MakeCoordinatorCommand(), "Run a coordinator alone");
  add("worker", MakeWorkerCommand(), "Join a coordinator and work for it");
  add("plan", MakePlanCommand(), "Show how a model would be placed, from its header alone");
  add("pull", MakePullCommand(), "Download a model");
  add("list", MakeListCommand(), "List the models that this host has downloaded");
  add("chat", MakeChatCommand(), "Chat with a running cluster");
  add("generate", MakeGenerateCommand(), "Ask a running cluster");
  add("batch", MakeBatchCommand(), "Submit and manage a running cluster's batch jobs");
  add("status", MakeStatusCommand(), "Show who holds what in a running cluster");
  add("rebalance", MakeRebalanceCommand(), "Move a running cluster's experts to suit their use");
  add("drain", MakeDrainCommand(), "Move a worker's work to the others");
  add("unquarantine", MakeUnquarantineCommand(), "Test a quarantined worker again, and readmit it");
  add("bench", MakeBenchCommand(), "Measure a running cluster's prefill and decode");
  add("doctor", MakeDoctorCommand(), "Test each of this host's devices, and say what is wrong");
  add("tokenize", MakeTokenizeCommand(), "Print the token ids of standard input");
  add("completion", MakeCompletionCommand(), "Print a shell's script for completing commands");
  for (const char* name : {"serve", "coordinator", "worker"}) {
    app.get_subcommand(name)->footer(
        "Each can also come from a variable, such as SHOAL_LOG_LEVEL for --log-level.");
  }

  // What the completion scripts call. Its words are unfinished, so the parser would refuse them.
  if (argc > 2 && absl::string_view(argv[1]) == "__complete") {
    for (const std::string& word : CompleteWord(app, {argv + 2, argv + argc}))
      std::cout << word << "\n";
    return 0;
  }
  if (argc > 1 && argv[1][0] != '-' &&
      app.get_subcommands([&](const CLI::App* command) { return command->check_name(argv[1]); })
          .empty()) {
    return Fail(absl::StrCat("there is no command '", argv[1], "' (see --help)"), 2);
  }
  if (const absl::Status refusal = RefuseSecretFlags({argv, argv + argc}); !refusal.ok()) {
    return Fail(refusal.message(), 2);
  }
  try {
    app.parse(argc, argv);
  } catch (const CLI::Success& help) {
    return app.exit(help);
  } catch (const CLI::Error& error) {
    for (CLI::App* command : app.get_subcommands()) {
      if (command->get_require_subcommand_min() <= command->get_subcommands().size()) continue;
      const auto name = [](std::string* out, const CLI::App* one) { *out += one->get_name(); };
      return Fail(absl::StrCat(command->get_name(), " needs one of: ",
                               absl::StrJoin(command->get_subcommands({}), ", ", name)),
                  2);
    }
    return Fail(absl::StrCat(error.what(), " (see --help)"), 2);
  }
  if (app.get_subcommands().empty()) {
    std::cerr << app.help();
    return 2;
  }
  if (const absl::Status read = variables.Consume(); !read.ok()) return Fail(read.message(), 2);
  Command& command = *commands[app.get_subcommands()[0]];
  if (const absl::Status status = command.Run(); !status.ok()) {
    const LogFormat format = command.log_format();
    commands.clear();  // Its log comes first.
    if (format == LogFormat::kText) return Fail(status.message(), 1);
    Logger("shoal", LogLevel::kError, LogFormat::kJson).Error(status.message());
    return 1;
  }
  return std::cout.flush() ? 0 : Fail("cannot write to standard output", 1);
}

}  // namespace
}  // namespace shoal

int main(int argc, char** argv) { return shoal::Main(argc, argv); }
