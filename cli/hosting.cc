#include "cli/hosting.h"

#include <unistd.h>

#include <array>
#include <filesystem>

#include "cli/devices.h"
#include "cli/progress_bar.h"
#include "common/file.h"
#include "common/status_macros.h"
#include "kernels/open_device.h"

namespace shoal {
namespace {

absl::Status PrepareStateDir(const std::string& path) {
  std::error_code error;
  std::filesystem::create_directories(path, error);
  if (error) return absl::InvalidArgumentError(absl::StrCat(path, ": ", error.message()));
  return access(path.c_str(), W_OK) == 0 ? absl::OkStatus() : ErrnoError(path);
}

}  // namespace

void HostingFlags::Declare(Flags& flags, bool with_local_workers) {
  flags.Required("MODEL", model,
                 "A GGUF file, a Hugging Face folder, hf:owner/repo[:quant] or ollama:name[:tag]");
  flags.Add("--grpc", grpc, "Where clients and workers connect");
  flags.Add("--http", http, "Where /livez, /readyz and /metrics are");
  flags.Add("--state-dir", "DIR", state_dir, "Where the cluster may keep state");
  flags.Add("--context", serving.context, 2,
            "One request's limit (default: 8192, or the model's if less)");
  flags.Add("--kv-tokens", serving.kv_tokens, 1,
            "The KV pool for all requests (default: up to 4 contexts)");
  flags.Choice("--kv-type", serving.kv_type, {{"f16", KvType::kF16}, {"q8_0", KvType::kQ8_0}},
               "How KV is stored");
  flags.Choice("--quantize", serving.quantize_q8_0, {{"none", false}, {"q8_0", true}},
               "Quantize float weights while loading");
  flags.Add("--chat-template", "FILE", serving.chat_template_file,
            "A Jinja template to use instead of the model's");
  flags.Choice("--link", serving.grpc_links_only, {{"auto", false}, {"grpc", true}},
               "auto uses shared memory within a host");
  flags.Add("--stages", stages, 1, "Pipeline stages (default: one for each worker)");
  flags.Add("--expert-shards", expert_shards, 1, "Workers that share each stage's experts");
  flags.Add("--step-tokens", serving.step_tokens, 1, "The most tokens in a micro-batch");
  flags.Add("--min-workers", serving.min_workers, 1, "Plan once this many workers have joined");
  flags.Add("--threads", threads, 1,
            with_local_workers ? "For each local worker (default: the CPUs, shared out)"
                               : "Has no effect here: a coordinator alone has no local workers");
  if (with_local_workers) {
    flags.Add("--kernels", "NAME", kernels, "The local workers' kernel set (default: the fastest)");
  }
  flags.Add("--log-level", log_level);
}

absl::StatusOr<ServedModel> HostingFlags::OpenModel() const {
  SHOAL_RETURN_IF_ERROR(WithContext(CheckCanListen(grpc), "--grpc"));
  SHOAL_RETURN_IF_ERROR(WithContext(CheckCanListen(http), "--http"));
  if (!state_dir.empty())
    SHOAL_RETURN_IF_ERROR(WithContext(PrepareStateDir(state_dir), "--state-dir"));
  // Once here, rather than by every local worker.
  if (!kernels.empty()) SHOAL_RETURN_IF_ERROR(OpenDevice({.kernels = kernels}).status());
  ServingOptions options = serving;
  if (stages || expert_shards) options.split = {stages.value_or(1), expert_shards.value_or(1)};
  SHOAL_ASSIGN_OR_RETURN(options.model_path, FetchModel(model));
  return ServedModel::Open(options);
}

absl::StatusOr<std::unique_ptr<LocalCluster>> LocalCluster::Start(ServedModel model,
                                                                  const HostingFlags& flags,
                                                                  const absl::Notification& stop) {
  const std::optional<Split> split = model.options.split;
  const int count = split ? split->workers() : LocalDevices().size();
  model.options.min_workers = std::max(model.options.min_workers, count);
  auto cluster = std::make_unique<LocalCluster>();
  SHOAL_ASSIGN_OR_RETURN(cluster->server_, Server::Start(std::move(model), flags.grpc, flags.http,
                                                         Logger("coordinator", flags.log_level)));
  std::vector<std::string> worker_flags = {"--join", cluster->address().ToString(), "--log-level",
                                           LogLevelName(flags.log_level)};
  if (!flags.kernels.empty()) worker_flags.insert(worker_flags.end(), {"--kernels", flags.kernels});
  // Workers on other hosts must be able to reach these ones.
  if (flags.grpc.is_wildcard()) {
    worker_flags.insert(worker_flags.end(), {"--advertise", flags.grpc.host});
  }
  SHOAL_ASSIGN_OR_RETURN(
      LocalWorkers workers,
      LocalWorkers::Start(
          {.name_prefix = "cpu", .count = count, .threads = flags.threads, .flags = worker_flags}));
  cluster->workers_.emplace(std::move(workers));
  SHOAL_RETURN_IF_ERROR(cluster->AwaitReadiness(stop));
  return cluster;
}

LocalCluster::~LocalCluster() {
  // First, so that it does not try to go on without the workers as they leave.
  if (server_) server_->coordinator().Stop();
}

absl::Status LocalCluster::AwaitReadiness(const absl::Notification& stop) {
  ProgressBar bar;
  while (!stop.WaitForNotificationWithTimeout(absl::Milliseconds(10))) {
    const v1::ClusterStatus status = server_->coordinator().Status();
    if (status.ready()) return absl::OkStatus();
    SHOAL_RETURN_IF_ERROR(server_->coordinator().failure());
    SHOAL_RETURN_IF_ERROR(workers_->CheckRunning());
    uint64_t loaded = 0;
    uint64_t total = 0;
    for (const v1::WorkerStatus& worker : status.workers()) {
      loaded += worker.loaded_bytes();
      total += worker.weights_bytes();
    }
    bar.Show("loading", loaded, total);
  }
  return absl::CancelledError("stopped while starting");
}

}  // namespace shoal
