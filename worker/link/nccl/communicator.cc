#include "worker/link/nccl/communicator.h"

#include <thread>
#include <utility>

namespace shoal {
namespace {

// Each takes a multiprocessor while a transfer runs, and buffers for as long as the communicator.
constexpr int kMostCtas = 4;

}  // namespace

Communicator::Communicator(const NcclApi& api, int card, int rank,
                           std::shared_ptr<Siblings> siblings)
    : api_(api), card_(card), rank_(rank), siblings_(std::move(siblings)) {
  siblings_->push_back(this);
}

Communicator::~Communicator() {
  std::vector<std::jthread> aborts;
  for (Communicator* sibling : *siblings_) {
    if (sibling->handle_ == nullptr) continue;
    aborts.emplace_back([this, handle = std::exchange(sibling->handle_, nullptr)] {
      cudaSetDevice(card_);
      api_.abort(handle);
    });
  }
  aborts.clear();
  std::erase(*siblings_, this);
  if (stream_ == nullptr) return;
  cudaStreamSynchronize(stream_);
  cudaStreamDestroy(stream_);
}

absl::Status Communicator::Join(const ncclUniqueId& id) {
  // The peer's kernel spins until this side's runs, so that goes ahead of queued compute.
  int highest = 0;
  SHOAL_RETURN_IF_ERROR(CheckCuda(cudaDeviceGetStreamPriorityRange(nullptr, &highest)));
  SHOAL_RETURN_IF_ERROR(
      CheckCuda(cudaStreamCreateWithPriority(&stream_, cudaStreamNonBlocking, highest)));
  ncclConfig_t config = NCCL_CONFIG_INITIALIZER;
  config.blocking = 0;
  config.minCTAs = 1;
  config.maxCTAs = kMostCtas;
  in_call_ = true;
  return api_.Check(api_.init_rank(&handle_, 2, id, rank_, &config));
}

absl::StatusOr<bool> Communicator::Ready() const {
  if (handle_ == nullptr) return absl::UnavailableError("it ended with this GPU's other links");
  ncclResult_t state = ncclSuccess;
  SHOAL_RETURN_IF_ERROR(api_.Check(api_.get_async_error(handle_, &state)));
  SHOAL_RETURN_IF_ERROR(api_.Check(state));
  return state == ncclSuccess;
}

absl::Status Communicator::Post() {
  while (true) {
    SHOAL_ASSIGN_OR_RETURN(const bool ready, Ready());
    if (!ready) return absl::OkStatus();
    in_call_ = false;
    // Only now is the last call's kernel on the stream. An earlier event would come before it.
    if (launched_ < called_) SHOAL_RETURN_IF_ERROR(transfers_[launched_++].done->Record(stream_));
    if (called_ == transfers_.size()) return absl::OkStatus();

    const Transfer& next = transfers_[called_++];
    const auto [data, size] = next.bytes;
    SHOAL_RETURN_IF_ERROR(next.after->HoldUp(stream_));
    in_call_ = true;
    SHOAL_RETURN_IF_ERROR(
        api_.Check(next.sends ? api_.send(data, size, ncclUint8, 1 - rank_, handle_, stream_)
                              : api_.receive(data, size, ncclUint8, 1 - rank_, handle_, stream_)));
  }
}

absl::StatusOr<std::optional<Communicator::Transfer>> Communicator::Poll() {
  if (!joined()) return std::nullopt;
  SHOAL_RETURN_IF_ERROR(Post());
  if (launched_ == 0) return std::nullopt;
  const Transfer oldest = transfers_.front();
  SHOAL_ASSIGN_OR_RETURN(const bool finished, oldest.done->Reached());
  if (!finished) return std::nullopt;
  // A kernel that gave up also finishes.
  SHOAL_RETURN_IF_ERROR(Ready().status());
  transfers_.pop_front();
  --called_;
  --launched_;
  return oldest;
}

}  // namespace shoal
