#include "coordinator/membership/membership_service.h"

#include <functional>
#include <thread>

#include "common/watchdog.h"
#include "coordinator/membership/roster.h"
#include "rpc/outbox.h"
#include "rpc/transport.h"
#include "shoal/cluster/cluster.grpc.pb.h"

namespace shoal {
namespace {

template <typename Stream>
class StreamLine final : public WorkerConnection {
 public:
  StreamLine(Stream& stream, std::function<void()> close)
      : close_(std::move(close)), writer_([this, &stream] { outbox_.DrainInto(stream); }) {}
  ~StreamLine() override { HangUp(); }

  void Send(cluster::CoordinatorMessage message) override { outbox_.Push(std::move(message)); }
  void HangUp() override {
    outbox_.Close();
    close_();
  }

 private:
  const std::function<void()> close_;
  Outbox<cluster::CoordinatorMessage> outbox_;
  std::jthread writer_;
};

// From a worker's greeting, which is in `message`, to the end of its membership.
template <typename Stream>
void Serve(Coordinator& coordinator, cluster::WorkerMessage& message, Stream& stream,
           std::function<void()> close) {
  StreamLine line(stream, std::move(close));
  coordinator.Join(message.join(), line);
  while (stream.Read(&message)) coordinator.HandleMessage(line, message);
  coordinator.Leave(line);
}

class MembershipService final : public cluster::Membership::Service {
 public:
  explicit MembershipService(Coordinator& coordinator) : coordinator_(coordinator) {}

  grpc::Status Session(grpc::ServerContext* context,
                       grpc::ServerReaderWriter<cluster::CoordinatorMessage,
                                                cluster::WorkerMessage>* stream) override {
    const auto close = [context] { context->TryCancel(); };
    cluster::WorkerMessage message;
    if (const Watchdog deadline(kGreetingTimeout, close); !stream->Read(&message))
      return grpc::Status::CANCELLED;
    Serve(coordinator_, message, *stream, close);
    return grpc::Status::OK;
  }

 private:
  Coordinator& coordinator_;
};

}  // namespace

std::unique_ptr<grpc::Service> MakeMembershipService(Coordinator& coordinator) {
  return std::make_unique<MembershipService>(coordinator);
}

// The greeting has no deadline, since opening a GPU can take long and the parent sees an exit.
ChildSession::ChildSession(Coordinator& coordinator, UniqueFd socket)
    : stream_(std::move(socket)), thread_([this, &coordinator] {
        if (cluster::WorkerMessage message; stream_.Read(&message))
          Serve(coordinator, message, stream_, [this] { stream_.Close(); });
      }) {}

}  // namespace shoal
