#ifndef SHOAL_COMMON_CHILD_PROCESS_H_
#define SHOAL_COMMON_CHILD_PROCESS_H_

#include <sys/types.h>

#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "absl/status/statusor.h"
#include "absl/time/time.h"

namespace shoal {

// A program that cannot outlive its parent: destroying this stops it, and the kernel kills it when
// the thread that started it ends, even by SIGKILL.
class ChildProcess {
 public:
  // Descriptors that become its standard streams. By default it shares the parent's.
  struct Streams {
    int in = 0;
    int out = 1;
    int error = 2;
  };

  // `command[0]` is a path. Each NAME=VALUE in `variables` is added to the parent's environment.
  static absl::StatusOr<ChildProcess> Start(const std::vector<std::string>& command,
                                            const Streams& streams,
                                            const std::vector<std::string>& variables = {});

  ChildProcess(ChildProcess&& other) noexcept
      : pid_(std::exchange(other.pid_, -1)), exit_code_(other.exit_code_) {}
  ChildProcess& operator=(ChildProcess&&) = delete;
  ~ChildProcess();

  pid_t pid() const { return pid_; }
  void Signal(int signal) const;
  // Its exit code, or 128 plus the signal that ended it. Nothing if it is still running.
  std::optional<int> Wait(absl::Duration timeout);

 private:
  explicit ChildProcess(pid_t pid) : pid_(pid) {}

  pid_t pid_;
  std::optional<int> exit_code_;
};

}  // namespace shoal

#endif  // SHOAL_COMMON_CHILD_PROCESS_H_
