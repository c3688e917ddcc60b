#include "worker/worker.h"

#include <malloc.h>
#include <unistd.h>

#include <algorithm>
#include <cstdlib>
#include <filesystem>

#include "cli/command.h"
#include "cli/flags/log_flags.h"
#include "cli/flags/security_flags.h"
#include "cli/process/devices.h"
#include "cli/process/local_workers.h"
#include "cli/process/probes.h"
#include "cli/process/pulse.h"
#include "cli/process/stop_signal.h"
#include "cli/report/progress_bar.h"
#include "common/host.h"
#include "common/size.h"
#include "common/status_macros.h"
#include "common/utf8.h"
#include "common/watchdog.h"
#include "kernels/cpu/topology.h"
#include "worker/link/nccl/interface.h"

namespace shoal {
namespace {

class WorkerCommand final : public Command {
 public:
  void Declare(Flags& command) override {
    Flags flags = command.WithVariables();
    const auto memory = [this](const std::string& text) -> absl::Status {
      SHOAL_ASSIGN_OR_RETURN(memory_, ParseSize(text));
      return absl::OkStatus();
    };
    const auto cpu_memory = [this](const std::string& text) -> absl::Status {
      SHOAL_ASSIGN_OR_RETURN(cpu_memory_, ParseSize(text));
      return absl::OkStatus();
    };
    const auto cache_size = [this](const std::string& text) -> absl::Status {
      SHOAL_ASSIGN_OR_RETURN(model_.cache_bytes, ParseSize(text));
      return absl::OkStatus();
    };
    const auto probes = [this](const std::string& text) -> absl::Status {
      SHOAL_ASSIGN_OR_RETURN(probes_address_, ParseAddress(text));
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
    flags.Custom("--cpu-memory", "SIZE", "", cpu_memory,
                 "Takes the place of --memory for each worker that is on a CPU");
    flags.Add("--threads", threads_, 1,
              "Default: one for each core that affinity and the cgroup quota allow");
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
    flags.Custom("--probes", "HOST:PORT", "", probes, "Serve /livez and /readyz here, over HTTP");
    command.Add("--pulse-fd", pulse_fd_, 0,
                "Set by a supervising worker, which reads readiness there");
    command.Add("--session-fd", session_fd_, 0, "Set by a coordinator that starts its own workers");
    member_.Declare(flags);
    trust_.Declare(flags);
    log_.Declare(flags);
  }

  LogFormat log_format() const override { return log_.format; }

  absl::Status Run() override {
    if (name_.empty()) name_ = absl::StrCat(HostName(), "-", getpid());
    if (!IsValidUtf8(name_)) return absl::InvalidArgumentError("--name is not valid UTF-8");
    if (const std::optional<std::string> interface = NcclInterface(advertised().host, join_)) {
      setenv("NCCL_SOCKET_IFNAME", interface->c_str(), /*replace=*/0);
    }
    SHOAL_ASSIGN_OR_RETURN(access_, member_.Load(/*for_workers=*/true));
    SHOAL_ASSIGN_OR_RETURN(credentials_, WorkerCredentials(access_, trust_));
    if (!model_.path.empty()) {
      if (model_.stream) return absl::InvalidArgumentError("give --model or --stream, not both");
      // Its threads end here: what follows must come before any.
      Probes probes("fetching the model");
      // To answer for a moment would end a pod's start-up probe before the devices are opened.
      if (std::error_code error; !std::filesystem::exists(model_.path, error)) {
        SHOAL_RETURN_IF_ERROR(Listen(probes));
      }
      // The coordinator may state settings that the config lacks.
      SHOAL_ASSIGN_OR_RETURN(model_.path,
                             FetchModel(model_.path, log_.For(name_), /*check_settings=*/false));
    }
    // Before CUDA starts threads: one that took SIGTERM would end the process with no hand-over.
    const StopSignal signal;
    const absl::Notification& stop = signal.received();
    if (device_ != "all" && device_.find(',') == std::string::npos) return Work(device_, stop);
    SHOAL_ASSIGN_OR_RETURN(const auto workers,
                           ChooseWorkers({.devices = device_, .threads = threads_}));
    return workers.size() == 1 ? Work(workers[0].device, stop) : Supervise(workers, stop);
  }

 private:
  Address advertised() const { return ParseAddress(advertise_).value_or(Address{advertise_}); }

  absl::Status Listen(Probes& probes) const {
    return probes_address_
               ? WithContext(probes.Listen(*probes_address_, log_.For(name_)), "--probes")
               : absl::OkStatus();
  }

  absl::Status Work(const std::string& device, const absl::Notification& stop) {
    // gRPC's threads would each keep a heap of freed frames, which no plan counts or trim returns.
    mallopt(M_ARENA_MAX, 1);
    SHOAL_ASSIGN_OR_RETURN(const std::string opened, EnterDevice(device));
    const bool gpu = GpuOrdinal(opened).has_value();
    // Before any thread that reads the environment, since it sets a variable.
    if (gpu)
      SHOAL_RETURN_IF_ERROR(WithContext(CheckGpu(*GpuOrdinal(opened)), "cannot use " + device));
    Probes probes("starting");
    const WorkerOptions options{
        .coordinator = join_,
        .session_fd = session_fd_,
        .name = name_,
        .advertise = advertised(),
        .device = {opened, gpu ? 1 : threads_.value_or(cpu::DefaultThreads()), kernels_},
        .device_label = device,
        .memory_bytes = cpu_memory_ && !gpu ? cpu_memory_ : memory_,
        .model = model_,
        .join_timeout = absl::Seconds(join_seconds_),
        .drain_timeout = absl::Seconds(drain_seconds_),
        .credentials = credentials_,
        .access = access_,
        .on_readiness = [&probes](const absl::Status& ready) { probes.SetReady(ready); },
        .on_liveness = [&probes](const absl::Status& live) { probes.SetLive(live); }};
    SHOAL_RETURN_IF_ERROR(Listen(probes));
    std::optional<Watchdog> pulse;
    if (pulse_fd_) {
      // Silence counts from the first pulse, and a small model is ready within one period.
      SendPulse(*pulse_fd_, probes.ready());
      pulse.emplace(kPulsePeriod, [&probes, fd = *pulse_fd_] {
        if (probes.live().ok()) SendPulse(fd, probes.ready());
      });
    }
    return WithContext(RunWorker(options, log_.For(name_), stop), "worker " + name_);
  }

  absl::Status Supervise(const std::vector<LocalWorker>& chosen, const absl::Notification& stop) {
    if (ParseAddress(advertise_).ok()) {
      return absl::InvalidArgumentError(
          "several workers cannot share --advertise's port; give a host alone");
    }
    LocalWorkers::Options options{
        .workers = chosen,
        .name_prefix = name_ + "-",
        .memory_bytes = memory_,
        .flags = {"--join", join_.ToString(), "--join-timeout", absl::StrCat(join_seconds_),
                  "--drain-timeout", absl::StrCat(drain_seconds_)},
        .cluster_token = access_.cluster_token,
        .drain_timeout = absl::Seconds(drain_seconds_),
        .with_pulses = probes_address_.has_value()};
    for (const std::vector<std::string>& words : {member_.Words(), trust_.Words(), log_.Words()}) {
      options.flags.insert(options.flags.end(), words.begin(), words.end());
    }
    if (model_.stream) options.flags.emplace_back("--stream");
    const std::string cache_size = model_.cache_bytes ? absl::StrCat(*model_.cache_bytes) : "";
    const std::string cpu_memory = cpu_memory_ ? absl::StrCat(*cpu_memory_) : "";
    for (const auto& [flag, value] : {std::pair("--advertise", advertise_),
                                      {"--model", model_.path},
                                      {"--cache-dir", model_.cache_dir},
                                      {"--cache-size", cache_size},
                                      {"--cpu-memory", cpu_memory},
                                      {"--kernels", kernels_}}) {
      if (!value.empty()) options.flags.insert(options.flags.end(), {flag, value});
    }
    Probes probes("starting");  // It answers until the workers have handed over.
    SHOAL_ASSIGN_OR_RETURN(LocalWorkers workers, LocalWorkers::Start(options));
    SHOAL_RETURN_IF_ERROR(Listen(probes));  // Only now, so that they do not inherit its socket.
    // Whatever restarts this process restarts them all.
    absl::Status running;
    while (running.ok() && !stop.WaitForNotificationWithTimeout(kPulsePeriod)) {
      const LocalWorkers::Health health = workers.ReadPulses();
      probes.SetLive(health.live);
      probes.SetReady(health.ready);
      running = workers.CheckRunning();
    }
    probes.SetReady(absl::UnavailableError("leaving"));
    return running;
  }

  Address join_ = DefaultServer();
  std::string advertise_;
  std::string device_ = "all";
  std::string name_;
  std::optional<uint64_t> memory_;
  std::optional<uint64_t> cpu_memory_;
  std::optional<int> threads_;
  ModelOptions model_;
  std::string kernels_;
  int join_seconds_ = 600;
  int drain_seconds_ = static_cast<int>(absl::ToInt64Seconds(WorkerOptions().drain_timeout));
  MemberFlags member_;
  TrustFlags trust_;
  Access access_;
  Credentials credentials_;
  std::optional<Address> probes_address_;
  std::optional<int> pulse_fd_;
  std::optional<int> session_fd_;
  LogFlags log_;
};

}  // namespace

std::unique_ptr<Command> MakeWorkerCommand() { return std::make_unique<WorkerCommand>(); }

}  // namespace shoal
