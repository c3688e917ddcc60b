#include "worker/worker.h"

#include <grpcpp/grpcpp.h>
#include <unistd.h>

#include <functional>
#include <thread>

#include "absl/cleanup/cleanup.h"
#include "absl/time/clock.h"
#include "common/host.h"
#include "common/random.h"
#include "common/status_macros.h"
#include "common/utf8.h"
#include "common/watchdog.h"
#include "rpc/outbox.h"
#include "rpc/socket_stream.h"
#include "rpc/transport.h"
#include "shoal/cluster/cluster.grpc.pb.h"
#include "worker/link/nccl/library.h"
#include "worker/runtime/engine.h"
#include "worker/runtime/readiness.h"

namespace shoal {
namespace {

constexpr absl::Duration kRetryPeriod = absl::Milliseconds(200);

// CPUs have none of their own, so they are known by their host and node.
std::string UuidOf(const Device& device, const std::string& label) {
  if (!device.info().uuid.empty()) return device.info().uuid;
  return ToValidUtf8(absl::StrCat(HostName(), "/", label));
}

class Worker {
 public:
  Worker(const WorkerOptions& options, Device& device, const Doorbell& bell, const Logger& log,
         const absl::Notification& stop)
      : options_(options),
        bell_(bell),
        log_(log),
        stop_(stop),
        readiness_(options.on_readiness),
        engine_(
            {options.coordinator, options.model, [this](auto message) { Send(std::move(message)); },
             options.credentials, options.access.PeerCredentials()},
            device, bell, log) {
    readiness_.EndMembership();
    join_.set_protocol(cluster::PROTOCOL_VERSION);
    join_.set_name(options.name);
    join_.set_incarnation(RandomId());
    join_.set_device_uuid(UuidOf(device, options.device_label));
    join_.set_pid(getpid());
    join_.set_host(SharedMemoryDomain());
    join_.set_device(options.device_label);
    join_.set_device_kind(device.info().kind);
    join_.set_kernels(device.info().kernels);
    join_.set_threads(device.info().threads);
    join_.set_cpus(UsableCpus());
    const std::optional<uint64_t> own_memory = device.info().memory_bytes;
    join_.set_memory_bytes(options.memory_bytes.value_or(own_memory.value_or(PlannableMemory())));
    join_.set_memory_is_the_hosts(!options.memory_bytes && !own_memory);
    if (device.info().kind != "cpu") {
      const absl::StatusOr<int> nccl = NcclVersion();
      join_.set_nccl_version(nccl.value_or(0));
      join_.set_nccl_obstacle(std::string(nccl.status().message()));
    }
    if (join_.threads() > join_.cpus()) {
      log.Warning(join_.threads(), " threads share ", join_.cpus(),
                  " CPUs, which is slower than --threads ", join_.cpus());
    }
  }

  absl::Status Run() {
    // First, so that it also watches an engine that will not stop.
    const Watchdog liveness(kRetryPeriod, [this] { CheckLiveness(); });
    const std::jthread engine_thread([this] { engine_.Run(); });
    const absl::Cleanup stop_engine = [this] { engine_.Stop(); };
    absl::Time last_seen = absl::Now();
    bool said_waiting = false;
    do {
      bool joined = false;
      absl::Status status = RunSession(joined);
      if (!absl::IsUnavailable(status)) return status;
      if (joined) {
        last_seen = absl::Now();
        Reincarnate();
      }

      if (absl::Now() - last_seen > options_.join_timeout) {
        return WithContext(status,
                           absl::StrCat("could not join ", options_.coordinator.ToString(), " in ",
                                        absl::FormatDuration(options_.join_timeout)));
      }
      if ((joined || !said_waiting) && !stop_.HasBeenNotified()) {
        log_.Info("waiting for the coordinator at ", options_.coordinator.ToString(), ": ",
                  status.message());
        said_waiting = true;
      }
    } while (!stop_.WaitForNotificationWithTimeout(kRetryPeriod));
    return absl::OkStatus();
  }

 private:
  void CheckLiveness() {
    const bool stalled = engine_.TimeWithoutProgress() > options_.stall_limit;
    if (std::exchange(stalled_, stalled) == stalled) return;
    const absl::Status liveness =
        stalled ? absl::InternalError("the device or the disk has not answered for " +
                                      absl::FormatDuration(options_.stall_limit))
                : absl::OkStatus();
    if (stalled) log_.Error(liveness.message());
    if (options_.on_liveness) options_.on_liveness(liveness);
  }

  // The cluster has gone on without it, so nothing that it has said or been told counts any more.
  void Reincarnate() {
    listener_.reset();
    join_.set_previous_incarnation(join_.incarnation());
    join_.set_incarnation(RandomId());
  }

  // The route to the coordinator may not exist until the coordinator does.
  absl::Status ListenOnce() {
    if (listener_) return absl::OkStatus();
    SHOAL_ASSIGN_OR_RETURN(const std::string own_host, LocalHostToward(options_.coordinator));
    Address address = options_.advertise;
    if (address.host.empty()) address.host = own_host;
    SHOAL_RETURN_IF_ERROR(WithContext(options_.access.CheckGuards(Audience::kMembers, address),
                                      "its port for links"));
    auto listener = LinkListener::Start(
        address, join_.incarnation(), bell_,
        [this](AcceptedLink link) { engine_.Offer(std::move(link)); }, options_.access, log_);
    if (!listener.ok()) {
      return absl::FailedPreconditionError(
          absl::StrCat("--advertise: ", listener.status().message()));
    }
    listener_ = *std::move(listener);
    address = listener_->address();
    const bool beside_coordinator = own_host.starts_with("127.") || own_host == "::1";
    join_.set_address((beside_coordinator ? address : Reachable(address, own_host)).ToString());
    return absl::OkStatus();
  }

  // One membership, from joining to its end. UNAVAILABLE means that joining again may work.
  absl::Status RunSession(bool& joined) {
    SHOAL_RETURN_IF_ERROR(ListenOnce());
    if (!session_socket_.valid()) return RunGrpcSession(joined);
    SocketStream stream(std::move(session_socket_));
    std::string server = options_.coordinator.ToString();
    SHOAL_RETURN_IF_ERROR(Converse(
        {.server = server, .peer = [&] { return server; }, .close = [&] { stream.Close(); }},
        [&] { return &stream; }, joined));
    return absl::UnavailableError("it ended the membership");
  }

  struct Session {
    std::string server;                 // As it was dialled.
    std::function<std::string()> peer;  // The address that answered.
    std::function<void()> close;        // From any thread.
  };

  // Until the stream that `open` gives has ended. Fails if the coordinator refuses this worker.
  template <typename Open>
  absl::Status Converse(const Session& session, Open open, bool& joined) {
    std::atomic<bool> welcomed = false;
    const absl::Time greeting_deadline = absl::Now() + kGreetingTimeout;
    std::optional<absl::Time> leave_deadline;
    const Watchdog watchdog(kRetryPeriod, [&] {
      const absl::Time now = absl::Now();
      if (!welcomed) {
        if (stop_.HasBeenNotified() || now > greeting_deadline) session.close();
      } else if (leave_deadline) {
        if (now > *leave_deadline) session.close();
      } else if (stop_.HasBeenNotified()) {
        leave_deadline = now + options_.drain_timeout;
        cluster::WorkerMessage message;
        message.set_leaving(true);
        Send(std::move(message));
      }
    });
    const auto stream = open();

    Outbox<cluster::WorkerMessage> outbox;
    cluster::WorkerMessage greeting;
    *greeting.mutable_join() = join_;
    outbox.Push(std::move(greeting));
    SetOutbox(&outbox);
    std::jthread writer([&] { outbox.DrainInto(*stream, kHeartbeat); });

    std::string refusal;
    for (cluster::CoordinatorMessage message; refusal.empty() && stream->Read(&message);) {
      refusal = message.refusal();
      if (message.has_leader()) leader_ = message.leader();
      if (!refusal.empty() || message.released() || message.has_leader()) {
        session.close();
      } else if (!welcomed.exchange(true)) {
        readiness_.BeginMembership(join_.incarnation());
        engine_.BeginMembership(join_.incarnation(), session.peer());
        log_.Info("joined ", session.server, " from ", join_.address());
      }
      if (message.has_plan() && !message.plan().preload())
        *join_.mutable_last_plan() = message.plan();
      if (message.plan().epoch() > join_.last_plan().epoch())
        join_.mutable_last_plan()->set_epoch(message.plan().epoch());
      readiness_.OnReceived(message);
      engine_.Post(std::move(message));
      message = {};
    }
    readiness_.EndMembership();
    SetOutbox(nullptr);
    outbox.Close();
    writer.join();
    joined = welcomed;
    return refusal.empty() ? absl::OkStatus()
                           : absl::FailedPreconditionError("cannot serve: " + refusal);
  }

  absl::Status RunGrpcSession(bool& joined) {
    const std::string leader = std::exchange(leader_, "");
    const std::string server = leader.empty() ? options_.coordinator.ToString() : leader;
    const auto stub = cluster::Membership::NewStub(
        ConnectTo(server, options_.credentials, options_.coordinator.host));
    grpc::ClientContext context;
    Authorize(context, options_.credentials);
    decltype(stub->Session(&context)) stream;
    const auto peer = [&] {
      const std::string uri = context.peer();  // As "ipv4:HOST:PORT".
      return uri.substr(uri.find(':') + 1);
    };
    const absl::Status accepted = Converse(
        {.server = server, .peer = peer, .close = [&] { context.TryCancel(); }},
        [&] { return (stream = stub->Session(&context)).get(); }, joined);
    const grpc::Status ended = stream->Finish();
    SHOAL_RETURN_IF_ERROR(accepted);
    if (ended.error_code() == grpc::StatusCode::UNIMPLEMENTED) {
      return absl::FailedPreconditionError(options_.coordinator.ToString() +
                                           " is not a Shoal coordinator of this version");
    }
    if (!leader_.empty()) return absl::UnavailableError("a standby answered, and named " + leader_);
    if (!joined && leader.empty()) {
      const absl::Status cause =
          ExplainFailure(ended, options_.coordinator.ToString(), options_.credentials);
      if (absl::IsUnauthenticated(cause) || absl::IsPermissionDenied(cause) ||
          absl::IsFailedPrecondition(cause)) {
        return WithContext(cause, "cannot join " + options_.coordinator.ToString());
      }
    }
    return absl::UnavailableError(ended.ok() ? "it ended the membership" : ended.error_message());
  }

  void SetOutbox(Outbox<cluster::WorkerMessage>* outbox) {
    absl::MutexLock lock(&mutex_);
    outbox_ = outbox;
  }

  void Send(cluster::WorkerMessage message) {
    readiness_.OnSent(message);
    absl::MutexLock lock(&mutex_);
    if (outbox_ != nullptr) outbox_->Push(std::move(message));
  }

  const WorkerOptions& options_;
  const Doorbell& bell_;
  const Logger& log_;
  const absl::Notification& stop_;

  cluster::Join join_;
  UniqueFd session_socket_{options_.session_fd.value_or(-1)};
  std::string leader_;  // Where a standby has said to join next.
  Readiness readiness_;
  bool stalled_ = false;  // The liveness watchdog's alone.
  absl::Mutex mutex_;
  Outbox<cluster::WorkerMessage>* outbox_ ABSL_GUARDED_BY(mutex_) = nullptr;
  Engine engine_;
  std::unique_ptr<LinkListener> listener_;
};

}  // namespace

absl::Status RunWorker(const WorkerOptions& options, const Logger& log,
                       const absl::Notification& stop) {
  SHOAL_ASSIGN_OR_RETURN(const std::unique_ptr<Device> device, OpenDevice(options.device));
  return RunWorker(options, *device, log, stop);
}

absl::Status RunWorker(const WorkerOptions& options, Device& device, const Logger& log,
                       const absl::Notification& stop) {
  SHOAL_ASSIGN_OR_RETURN(const Doorbell bell, Doorbell::Create());
  return Worker(options, device, bell, log, stop).Run();
}

}  // namespace shoal
