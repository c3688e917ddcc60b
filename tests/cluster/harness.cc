#include "tests/cluster/harness.h"

#include <curl/curl.h>
#include <fcntl.h>
#include <netinet/in.h>
#include <regex.h>
#include <sys/socket.h>

#include <cstdlib>
#include <random>
#include <sstream>

#include "absl/strings/match.h"
#include "absl/time/clock.h"
#include "common/file.h"
#include "tests/support/built_files.h"

namespace shoal {
namespace {

constexpr absl::Duration kPatience = absl::Minutes(2);

std::optional<std::string> FirstGroup(const std::string& text, const std::string& pattern) {
  regex_t regex;
  EXPECT_EQ(regcomp(&regex, pattern.c_str(), REG_EXTENDED | REG_NEWLINE), 0) << pattern;
  regmatch_t groups[2];
  const bool found = regexec(&regex, text.c_str(), 2, groups, 0) == 0;
  regfree(&regex);
  if (!found) return std::nullopt;
  return groups[1].rm_so < 0 ? "" : text.substr(groups[1].rm_so, groups[1].rm_eo - groups[1].rm_so);
}

// A later flag overrides an earlier one.
Words OnFreePorts(const Words& arguments) {
  return Shoal({arguments[0], "--grpc", "127.0.0.1:0", "--http", "127.0.0.1:0"}) +
         Words(arguments.begin() + 1, arguments.end());
}

}  // namespace

Words operator+(Words first, const Words& second) {
  first.insert(first.end(), second.begin(), second.end());
  return first;
}

Words Shoal(const Words& arguments) { return Words{BuiltForTests("../shoal")} + arguments; }

Words SplitFlags(const char* stages, const char* shards) {
  return {"--stages", stages, "--expert-shards", shards};
}

Words WorkerCommand(const std::string& coordinator, const std::string& name, const Words& flags) {
  return Shoal({"worker", "--join", coordinator, "--name", name, "--threads", "1"}) + flags;
}

v1::WorkerStatus Named(const v1::ClusterStatus& status, const std::string& name) {
  for (const v1::WorkerStatus& worker : status.workers()) {
    if (worker.name() == name) return worker;
  }
  return {};
}

bool AllReplicasServe(const v1::ClusterStatus& status) {
  return status.ready() &&
         std::ranges::count(status.workers(), "loading", &v1::WorkerStatus::state) == 0;
}

bool Eventually(const std::function<bool()>& condition) {
  for (const absl::Time deadline = absl::Now() + kPatience; absl::Now() < deadline;) {
    if (condition()) return true;
    absl::SleepFor(absl::Milliseconds(10));
  }
  return false;
}

Program::Program(const Words& command, const std::string& input) {
  const UniqueFd in(open(dir_.Write("in", input).c_str(), O_RDONLY | O_CLOEXEC));
  const UniqueFd out(open(dir_.Write("out", "").c_str(), O_WRONLY | O_APPEND | O_CLOEXEC));
  const UniqueFd log(open(dir_.Write("log", "").c_str(), O_WRONLY | O_APPEND | O_CLOEXEC));
  // Nothing that one program keeps may reach another, or the user's own folders.
  Words isolated = {"/usr/bin/env", "--unset=SHOAL_API_KEY", "--unset=SHOAL_CLUSTER_TOKEN",
                    "XDG_STATE_HOME=" + dir_.Path("state")};
  // A test that wants this host's cards runs `env` itself.
  if (command[0] != "/usr/bin/env")
    isolated = isolated + Words{"CUDA_VISIBLE_DEVICES=", "SHOAL_SYSFS=/nonexistent"};
  process_.emplace(
      ChildProcess::Start(isolated + command, {in.get(), out.get(), log.get()}).value());
}

int Program::ExitCode() { return process_->Wait(kPatience).value_or(-1); }
std::string Program::out() const { return *ReadFile(dir_.Path("out")); }

// Without progress bars: whether there is one depends on how busy the machine is.
std::string Program::log() const {
  std::istringstream whole(*ReadFile(dir_.Path("log")));
  std::string kept;
  for (std::string line; std::getline(whole, line);) {
    const bool is_bar = absl::StrContains(line, "% of ") &&
                        FirstGroup(line, R"((\[[# ]{20}\]) +[0-9]+% of )").has_value();
    if (!is_bar) absl::StrAppend(&kept, line, whole.eof() ? "" : "\n");
  }
  return kept;
}

std::string Program::AwaitLog(const std::string& pattern) {
  Eventually([&] { return FirstGroup(log(), pattern) || process_->Wait(absl::ZeroDuration()); });
  const std::optional<std::string> group = FirstGroup(log(), pattern);
  EXPECT_TRUE(group) << "no '" << pattern << "' in:\n" << log();
  return group.value_or("");
}

std::string OutcomeOf(const Words& command) {
  Program program(command);
  const int code = program.ExitCode();
  return absl::StrCat(code, " ", program.log());
}

TestCluster::TestCluster(const Words& command_and_flags, const ClientOptions& options)
    : Program(OnFreePorts(command_and_flags)),
      address_(AwaitLog("gRPC on ([^ ]+) ")),
      http_address_(AwaitLog("HTTP on (.+)")),
      client_(address_, options) {}

testing::AssertionResult TestCluster::AwaitReady() {
  Eventually([&] { return status().ready() || process().Wait(absl::ZeroDuration()); });
  return status().ready() ? testing::AssertionSuccess() : testing::AssertionFailure() << log();
}

std::string TestCluster::HttpGet(const std::string& path) const {
  const std::unique_ptr<CURL, void (*)(CURL*)> curl(curl_easy_init(), curl_easy_cleanup);
  std::string body;
  const curl_write_callback append = [](char* data, size_t, size_t size, void* to) {
    static_cast<std::string*>(to)->append(data, size);
    return size;
  };
  curl_easy_setopt(curl.get(), CURLOPT_URL, ("http://" + http_address_ + path).c_str());
  curl_easy_setopt(curl.get(), CURLOPT_PROXY, "");
  curl_easy_setopt(curl.get(), CURLOPT_WRITEFUNCTION, append);
  curl_easy_setopt(curl.get(), CURLOPT_WRITEDATA, &body);
  EXPECT_EQ(curl_easy_perform(curl.get()), CURLE_OK);
  long code = 0;  // NOLINT(google-runtime-int): libcurl's type.
  curl_easy_getinfo(curl.get(), CURLINFO_RESPONSE_CODE, &code);
  return absl::StrCat(code, " ", body);
}

TestModel::TestModel(const SyntheticModel& options) {
  EXPECT_OK(WriteGguf(BuildFamilyModel(options).value(), path()));
}

v1::GenerateRequest RandomRequest(uint64_t seed, int prompt_tokens, int max_tokens) {
  std::mt19937 random(seed);
  v1::GenerateRequest request;
  for (int i = 0; i < prompt_tokens; ++i) request.mutable_tokens()->add_ids(random() % 512);
  v1::GenerationOptions& options = *request.mutable_options();
  options.mutable_sampling()->set_seed(seed);
  options.set_max_tokens(max_tokens);
  options.set_ignore_eos(true);
  options.set_logits(true);
  return request;
}

std::string BitsOf(const absl::StatusOr<v1::GenerateResponse>& reply) {
  EXPECT_OK(reply);
  v1::GenerateResponse bits = reply.value_or(v1::GenerateResponse());
  EXPECT_GT(bits.tokens_size(), 0);
  bits.set_request_id(bits.summary().system_fingerprint());
  bits.clear_summary();
  return bits.SerializeAsString();
}

Client::OnResponse AtFirstResponse(std::function<void()> action) {
  return [action = std::move(action), first = true](const v1::GenerateResponse&) mutable {
    if (std::exchange(first, false)) action();
    return true;
  };
}

std::string BitsDespite(const TestCluster& cluster, const std::function<void()>& meddle,
                        const v1::GenerateRequest& request) {
  const uint64_t epoch = cluster.status().epoch();
  const auto reply = cluster.client().Generate(request, AtFirstResponse(meddle));
  if (!reply.ok()) return BitsOf(reply);
  // The log may lag the reply.
  const std::string ended = absl::StrCat(reply->request_id(), " ended after ");
  Eventually([&] { return absl::StrContains(cluster.log(), ended); });
  const std::string log = cluster.log();
  EXPECT_LT(log.find(absl::StrCat("[coordinator] plan ", epoch + 1, ":")), log.find(ended)) << log;
  return BitsOf(reply);
}

int64_t PeakBytes(int64_t pid) {
  const std::string status = ReadFile(absl::StrCat("/proc/", pid, "/status")).value();
  return 1024 * std::stoll(status.substr(status.find("VmHWM:") + 6));
}

bool PeaksAreOurOwn() {
#if defined(__SANITIZE_ADDRESS__) || defined(__SANITIZE_THREAD__)
  return false;
#else
  return std::getenv("QEMU_CPU") == nullptr;
#endif
}

std::string FreeAddress() {
  const UniqueFd fd(socket(AF_INET, SOCK_STREAM | SOCK_CLOEXEC, 0));
  // On an address of its own, so that no other test is given the port in the meantime.
  sockaddr_in address{.sin_family = AF_INET, .sin_addr = {htonl(0x7f000002)}};
  socklen_t size = sizeof(address);
  EXPECT_EQ(bind(fd.get(), reinterpret_cast<sockaddr*>(&address), size), 0);
  getsockname(fd.get(), reinterpret_cast<sockaddr*>(&address), &size);
  return absl::StrCat("127.0.0.2:", ntohs(address.sin_port));
}

}  // namespace shoal
