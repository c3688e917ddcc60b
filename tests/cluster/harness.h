#ifndef SHOAL_TESTS_CLUSTER_HARNESS_H_
#define SHOAL_TESTS_CLUSTER_HARNESS_H_

#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "client/client.h"
#include "common/child_process.h"
#include "tests/support/family_models.h"
#include "tests/support/status_matchers.h"
#include "tests/support/temp_dir.h"

// Real `shoal` processes for tests.
namespace shoal {

using Words = std::vector<std::string>;

Words operator+(Words first, const Words& second);

// The built binary, with these arguments.
Words Shoal(const Words& arguments);

Words SplitFlags(const char* stages, const char* shards);

// A worker with one thread.
Words WorkerCommand(const std::string& coordinator, const std::string& name,
                    const Words& flags = {});

// Empty if there is no such worker.
v1::WorkerStatus Named(const v1::ClusterStatus& status, const std::string& name);

// It is ready, and no worker is loading.
bool AllReplicasServe(const v1::ClusterStatus& status);

// False if a generous deadline passes first.
bool Eventually(const std::function<bool()>& condition);

// A process whose output goes to files.
class Program {
 public:
  explicit Program(const Words& command, const std::string& input = "");

  ChildProcess& process() { return *process_; }
  // Waits for it to end.
  int ExitCode();
  std::string out() const;
  std::string log() const;
  // Waits for the log to match, and returns the pattern's first group.
  std::string AwaitLog(const std::string& pattern);

 private:
  TempDir dir_;
  std::optional<ChildProcess> process_;
};

// Runs it to its end, and gives the exit code, a space, and the log.
std::string OutcomeOf(const Words& command);

// How a script that sources tests/support/hosts.sh exits if it may not make namespaces.
inline constexpr int kExitSkipped = 77;

// `shoal serve` or `shoal coordinator`, on free ports.
class TestCluster : public Program {
 public:
  explicit TestCluster(const Words& command_and_flags,
                       const ClientOptions& options = {.retry = {.attempts = 1}});

  const std::string& address() const { return address_; }
  const std::string& http_address() const { return http_address_; }
  const Client& client() const { return client_; }
  v1::ClusterStatus status() const {
    return client_.GetClusterStatus().value_or(v1::ClusterStatus());
  }
  testing::AssertionResult AwaitReady();
  // The status code, a space, and the body.
  std::string HttpGet(const std::string& path) const;

 private:
  std::string address_;
  std::string http_address_;
  Client client_;
};

// A model file that lasts as long as this does.
class TestModel {
 public:
  explicit TestModel(const SyntheticModel& options = {});
  std::string path() const { return dir_.Path("model.gguf"); }

 private:
  TempDir dir_;
};

// A seeded request with random tokens, which samples at temperature 1 and never ends early.
v1::GenerateRequest RandomRequest(uint64_t seed, int prompt_tokens, int max_tokens);

// Every token, logprob and logit of a reply, byte for byte.
std::string BitsOf(const absl::StatusOr<v1::GenerateResponse>& reply);

// A stream's callback, which calls `action` once and never cancels.
Client::OnResponse AtFirstResponse(std::function<void()> action);

// Takes about a second on a TestModel.
inline v1::GenerateRequest LongRequest() { return RandomRequest(1, 50, 2500); }

// Runs LongRequest() and calls `meddle` at its first tokens, which must cause a new plan before the
// reply ends.
std::string BitsDespite(const TestCluster& cluster, const std::function<void()>& meddle,
                        const v1::GenerateRequest& request = LongRequest());

// The most memory that the process has held.
int64_t PeakBytes(int64_t pid);
// False where that would include a sanitizer's memory, or QEMU's.
bool PeaksAreOurOwn();
// What a worker may take beyond its plan. See docs/memory.md.
inline constexpr int64_t kProgramBytes = 40 << 20;

// A loopback address on which nothing listens.
std::string FreeAddress();

}  // namespace shoal

#endif  // SHOAL_TESTS_CLUSTER_HARNESS_H_
