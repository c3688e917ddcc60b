#include "worker/link/grpc_link.h"

#include <algorithm>
#include <cstring>

#include "common/status_macros.h"
#include "worker/link/framing.h"

namespace shoal {
namespace {

// A frame of any size goes as messages of this size, and arrives while it is still being sent.
constexpr size_t kMessageBytes = 1 << 20;

class GrpcLink final : public Link {
 public:
  GrpcLink(std::shared_ptr<StreamPipe> pipe, std::jthread server)
      : pipe_(std::move(pipe)), server_(std::move(server)) {}
  ~GrpcLink() override { pipe_->Close(); }

  const char* kind() const override { return "grpc"; }

  absl::Status Send(const Frame& frame) override {
    const EncodedFrame encoded(frame);
    cluster::LinkMessage message;
    for (std::span<const std::byte> part : encoded.parts()) {
      while (!part.empty()) {
        if (message.data().size() == kMessageBytes) pipe_->Write(std::exchange(message, {}));
        const size_t count = std::min(part.size(), kMessageBytes - message.data().size());
        message.mutable_data()->append(reinterpret_cast<const char*>(part.data()), count);
        part = part.subspan(count);
      }
    }
    pipe_->Write(std::move(message));
    return Flush();
  }

  absl::Status Flush() override {
    return pipe_->closed() ? absl::UnavailableError("the connection was lost") : absl::OkStatus();
  }

  absl::StatusOr<std::optional<Frame>> Receive() override {
    SHOAL_RETURN_IF_ERROR(Flush());
    return assembler_.Next([&](std::span<std::byte> to) { return pipe_->Read(to); });
  }

 private:
  std::shared_ptr<StreamPipe> pipe_;
  std::jthread server_;
  FrameAssembler assembler_;
};

}  // namespace

size_t StreamPipe::Read(std::span<std::byte> to) {
  absl::MutexLock lock(&mutex_);
  size_t filled = 0;
  while (filled < to.size() && !arrived_.empty()) {
    const std::string& front = arrived_.front();
    const size_t count = std::min(to.size() - filled, front.size() - front_read_);
    std::memcpy(to.data() + filled, front.data() + front_read_, count);
    filled += count;
    front_read_ += count;
    if (front_read_ == front.size()) {
      arrived_.pop_front();
      front_read_ = 0;
    }
  }
  return filled;
}

bool StreamPipe::closed() const {
  absl::MutexLock lock(&mutex_);
  return closed_;
}

void StreamPipe::Close() {
  outbox_.Close();
  absl::MutexLock lock(&mutex_);
  closed_ = true;
  if (cancel_) std::exchange(cancel_, nullptr)();
}

void StreamPipe::SetCancel(const std::function<void()>& cancel) {
  absl::MutexLock lock(&mutex_);
  if (closed_) {
    cancel();
  } else {
    cancel_ = cancel;
  }
}

void StreamPipe::Arrive(std::string bytes) {
  {
    absl::MutexLock lock(&mutex_);
    arrived_.push_back(std::move(bytes));
  }
  bell_.Ring();
}

std::unique_ptr<Link> MakeGrpcLink(std::shared_ptr<StreamPipe> pipe, std::jthread server) {
  return std::make_unique<GrpcLink>(std::move(pipe), std::move(server));
}

}  // namespace shoal
