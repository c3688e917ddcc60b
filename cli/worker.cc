#include "worker/worker.h"

#include <unistd.h>

#include <algorithm>
#include <cstdlib>

#include "cli/command.h"
#include "cli/devices.h"
#include "cli/local_workers.h"
#include "cli/progress_bar.h"
#include "cli/security_flags.h"
#include "cli/stop_signal.h"
#include "common/host.h"
#include "common/size.h"
#include "common/status_macros.h"
#include "common/utf8.h"

namespace shoal {
namespace {

class WorkerCommand final : public Command {
 public:
  void Declare(Flags& flags) override {
    const auto memory = [this](const std::string& text) -> absl::Status {
      SHOAL_ASSIGN_OR_RETURN(memory_, ParseSize(text));
      return absl::OkStatus();
    };
    const auto cache_size = [this](const std::string& text) -> absl::Status {
      SHOAL_ASSIGN_OR_RETURN(model_.cache_bytes, ParseSize(text));
      return absl::OkStatus();
    };
    flags.Add("--join", join_, "The coordinator's gRPC address");
    flags.Add("--advertise", "HOST[:PORT]", advertise_,
              "Where other workers reach this one (default: its address toward the coordinator)");
    flags.Add("--device", "all|cpu|cpu:NODE|cuda:N", device_,
              "all, or a list with commas, supervises a worker for each device");
    flags.Add("--name", "TEXT", name_,
              "Unique in the cluster (default: the host's name and the pid)");
    flags.Custom("--memory", "SIZE", "", memory,
                 "The most that a plan may use (default: what is free)");
    flags.Add("--threads", threads_, 1,
              "Default: the CPUs that affinity and the cgroup quota allow");
    flags.Add("--model", "MODEL", model_.path,
              "This host's copy (default: the coordinator's path if it is here, else --stream)");
    flags.Switch("--stream", model_.stream, "Fetch this worker's slice from the coordinator");
    flags.Add("--cache-dir", "DIR", model_.cache_dir,
              "Keeps streamed weights (default: shoal/weights in XDG_CACHE_HOME or ~/.cache)");
    flags.Custom("--cache-size", "SIZE", "", cache_size,
                 "The cache's limit; 0 for no cache (default: half of the room on its disk)");
    flags.Add("--kernels", "NAME", kernels_,
              "A kernel set (default: the fastest that this CPU has)");
    flags.Add("--join-timeout", join_seconds_, 1, "Seconds to wait for the coordinator");
    flags.Add("--drain-timeout", drain_seconds_, 0,
              "Seconds to go on working after SIGTERM, while others take over");
    member_.Declare(flags);
    trust_.Declare(flags);
    flags.Add("--log-level", log_level_);
  }

  absl::Status Run() override {
    if (name_.empty()) name_ = absl::StrCat(HostName(), "-", getpid());
    if (!IsValidUtf8(name_)) return absl::InvalidArgumentError("--name is not valid UTF-8");
    // NCCL would listen on a network interface, even where only this host can reach the worker.
    if (NamesLoopback(advertise_.empty() ? join_.ToString() : advertise_)) {
      setenv("NCCL_SOCKET_IFNAME", "lo", /*replace=*/0);
    }
    SHOAL_ASSIGN_OR_RETURN(access_, member_.Load(/*for_workers=*/true));
    SHOAL_ASSIGN_OR_RETURN(credentials_, WorkerCredentials(access_, trust_));
    if (!model_.path.empty()) {
      if (model_.stream) return absl::InvalidArgumentError("give --model or --stream, not both");
      SHOAL_ASSIGN_OR_RETURN(model_.path, FetchModel(model_.path));
    }
    if (device_ != "all" && device_.find(',') == std::string::npos) return Work(device_);
    SHOAL_ASSIGN_OR_RETURN(const auto workers,
                           ChooseWorkers({.devices = device_, .threads = threads_}));
    return workers.size() == 1 ? Work(workers[0].device) : Supervise(workers);
  }

 private:
  absl::Status Work(const std::string& device) {
    SHOAL_ASSIGN_OR_RETURN(const std::string opened, EnterDevice(device));
    const bool gpu = GpuOrdinal(opened).has_value();
    // Before any thread starts, since it sets the environment.
    if (gpu)
      SHOAL_RETURN_IF_ERROR(WithContext(CheckGpu(*GpuOrdinal(opened)), "cannot use " + device));
    const absl::StatusOr<Address> with_port = ParseAddress(advertise_);
    const WorkerOptions options{
        .coordinator = join_,
        .name = name_,
        .advertise = with_port.value_or(Address{advertise_}),
        .device = {opened, gpu ? 1 : threads_.value_or(UsableCpus()), kernels_},
        .device_label = device,
        .memory_bytes = memory_,
        .model = model_,
        .join_timeout = absl::Seconds(join_seconds_),
        .drain_timeout = absl::Seconds(drain_seconds_),
        .credentials = credentials_,
        .access = access_};
    const StopSignal stop;
    return WithContext(RunWorker(options, Logger(name_, log_level_), stop.received()),
                       "worker " + name_);
  }

  absl::Status Supervise(const std::vector<LocalWorker>& chosen) {
    if (ParseAddress(advertise_).ok()) {
      return absl::InvalidArgumentError(
          "several workers cannot share --advertise's port; give a host alone");
    }
    LocalWorkers::Options options{
        .workers = chosen,
        .name_prefix = name_ + "-",
        .memory_bytes = memory_,
        .flags = {"--join", join_.ToString(), "--join-timeout", absl::StrCat(join_seconds_),
                  "--log-level", LogLevelName(log_level_), "--drain-timeout",
                  absl::StrCat(drain_seconds_)},
        .cluster_token = access_.cluster_token,
        .drain_timeout = absl::Seconds(drain_seconds_)};
    for (const std::vector<std::string>& words : {member_.Words(), trust_.Words()}) {
      options.flags.insert(options.flags.end(), words.begin(), words.end());
    }
    if (model_.stream) options.flags.emplace_back("--stream");
    const std::string cache_size = model_.cache_bytes ? absl::StrCat(*model_.cache_bytes) : "";
    for (const auto& [flag, value] : {std::pair("--advertise", advertise_),
                                      {"--model", model_.path},
                                      {"--cache-dir", model_.cache_dir},
                                      {"--cache-size", cache_size},
                                      {"--kernels", kernels_}}) {
      if (!value.empty()) options.flags.insert(options.flags.end(), {flag, value});
    }
    const StopSignal stop;
    SHOAL_ASSIGN_OR_RETURN(LocalWorkers workers, LocalWorkers::Start(options));
    // Whatever restarts this process restarts them all.
    while (!stop.received().WaitForNotificationWithTimeout(absl::Seconds(1))) {
      SHOAL_RETURN_IF_ERROR(workers.CheckRunning());
    }
    return absl::OkStatus();
  }

  Address join_ = DefaultServer();
  std::string advertise_;
  std::string device_ = "all";
  std::string name_;
  std::optional<uint64_t> memory_;
  std::optional<int> threads_;
  ModelOptions model_;
  std::string kernels_;
  int join_seconds_ = 600;
  int drain_seconds_ = static_cast<int>(absl::ToInt64Seconds(WorkerOptions().drain_timeout));
  MemberFlags member_;
  TrustFlags trust_;
  Access access_;
  Credentials credentials_;
  LogLevel log_level_ = LogLevel::kInfo;
};

}  // namespace

std::unique_ptr<Command> MakeWorkerCommand() { return std::make_unique<WorkerCommand>(); }

}  // namespace shoal
