#include "kernels/cuda/handles.h"

#include "absl/strings/str_cat.h"

namespace shoal::cuda {

absl::Status StatusOf(cudaError_t error, absl::string_view what) {
  if (error == cudaSuccess) return absl::OkStatus();
  // Or a library that asks for the last error, as NCCL does, would take this one for its own.
  cudaGetLastError();
  const std::string message =
      absl::StrCat(what, ": ", cudaGetErrorString(error), " (CUDA error ", error, ")");
  switch (error) {
    case cudaErrorMemoryAllocation:
      return absl::ResourceExhaustedError(message);
    case cudaErrorNoKernelImageForDevice:
    case cudaErrorUnsupportedPtxVersion:
      return absl::FailedPreconditionError(
          absl::StrCat("this build has no kernels for the card: build again on this host, or with "
                       "the package preset (CUDA error ",
                       error, ")"));
    default:
      return absl::InternalError(message);
  }
}

absl::Status CardState::status() const {
  const absl::MutexLock lock(&mutex_);
  return status_;
}

void CardState::Fail(const absl::Status& status) {
  const absl::MutexLock lock(&mutex_);
  status_.Update(status);
}

bool CardState::Check(cudaError_t error, absl::string_view what) {
  if (error != cudaSuccess) Fail(StatusOf(error, what));
  return error == cudaSuccess;
}

OwnedStream CardState::MakeStream() {
  cudaStream_t stream = nullptr;
  Check(cudaStreamCreateWithFlags(&stream, cudaStreamNonBlocking), "cannot create a stream");
  return OwnedStream(stream);
}

OwnedEvent CardState::MakeEvent() {
  cudaEvent_t event = nullptr;
  Check(cudaEventCreateWithFlags(&event, cudaEventDisableTiming), "cannot create an event");
  return OwnedEvent(event);
}

}  // namespace shoal::cuda
