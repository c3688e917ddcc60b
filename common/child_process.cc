#include "common/child_process.h"

#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

#include <algorithm>
#include <csignal>

#include "absl/strings/match.h"
#include "absl/time/clock.h"
#include "common/file.h"

namespace shoal {
namespace {

constexpr absl::Duration kStopGrace = absl::Seconds(5);

}  // namespace

absl::StatusOr<ChildProcess> ChildProcess::Start(const std::vector<std::string>& command,
                                                 const Streams& streams,
                                                 const std::vector<std::string>& variables) {
  if (access(command[0].c_str(), X_OK) != 0) return ErrnoError("cannot run " + command[0]);
  std::vector<char*> arguments;
  arguments.reserve(command.size() + 1);
  for (const std::string& word : command) arguments.push_back(const_cast<char*>(word.c_str()));
  arguments.push_back(nullptr);
  std::vector<char*> environment;
  environment.reserve(variables.size());
  for (const std::string& given : variables)
    environment.push_back(const_cast<char*>(given.c_str()));
  for (char** inherited = environ; *inherited != nullptr; ++inherited) {
    const auto replaces = [&](const std::string& given) {
      return absl::StartsWith(*inherited, given.substr(0, given.find('=') + 1));
    };
    if (std::ranges::none_of(variables, replaces)) environment.push_back(*inherited);
  }
  environment.push_back(nullptr);

  const pid_t parent = getpid();
  const pid_t pid = fork();
  if (pid < 0) return ErrnoError("cannot start " + command[0]);
  if (pid > 0) return ChildProcess(pid);

  // The parent has threads, so only async-signal-safe calls may follow.
  prctl(PR_SET_PDEATHSIG, SIGKILL);
  if (getppid() != parent) _exit(1);
  setpgid(0, 0);  // Ctrl-C reaches the parent alone, which then stops things in order.
  sigset_t none;
  sigemptyset(&none);
  sigprocmask(SIG_SETMASK, &none, nullptr);
  dup2(streams.in, STDIN_FILENO);
  dup2(streams.out, STDOUT_FILENO);
  dup2(streams.error, STDERR_FILENO);
  execve(arguments[0], arguments.data(), environment.data());
  _exit(127);
}

ChildProcess::~ChildProcess() {
  if (pid_ < 0) return;
  Signal(SIGTERM);
  if (Wait(kStopGrace)) return;
  Signal(SIGKILL);
  Wait(kStopGrace);
}

void ChildProcess::Signal(int signal) const {
  if (!exit_code_) kill(pid_, signal);
}

std::optional<int> ChildProcess::Wait(absl::Duration timeout) {
  const absl::Time deadline = absl::Now() + timeout;
  while (!exit_code_) {
    int status = 0;
    const pid_t ended = waitpid(pid_, &status, WNOHANG);
    if (ended != 0) {
      exit_code_ = WIFSIGNALED(status) ? 128 + WTERMSIG(status) : WEXITSTATUS(status);
    } else if (absl::Now() < deadline) {
      absl::SleepFor(absl::Milliseconds(2));
    } else {
      break;
    }
  }
  return exit_code_;
}

}  // namespace shoal
