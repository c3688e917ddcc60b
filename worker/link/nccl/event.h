#ifndef SHOAL_WORKER_LINK_NCCL_EVENT_H_
#define SHOAL_WORKER_LINK_NCCL_EVENT_H_

#include <cuda_runtime_api.h>

#include <memory>

#include "common/status_macros.h"

namespace shoal {

// INTERNAL, as the failure of a link's own device is.
inline absl::Status CheckCuda(cudaError_t error) {
  if (error == cudaSuccess) return absl::OkStatus();
  return absl::InternalError(absl::StrCat("CUDA, in an NCCL link: ", cudaGetErrorString(error)));
}

// A point in a stream that can be asked about without waiting, which a Device's Fence cannot.
class Event {
 public:
  absl::Status Record(cudaStream_t stream) {
    if (!event_) {
      cudaEvent_t event = nullptr;
      SHOAL_RETURN_IF_ERROR(CheckCuda(cudaEventCreateWithFlags(&event, cudaEventDisableTiming)));
      event_.reset(event);
    }
    return CheckCuda(cudaEventRecord(event_.get(), stream));
  }

  // Needs an earlier Record().
  absl::StatusOr<bool> Reached() const {
    const cudaError_t state = cudaEventQuery(event_.get());
    if (state == cudaErrorNotReady) return false;
    SHOAL_RETURN_IF_ERROR(CheckCuda(state));
    return true;
  }

  // Later work on `stream` waits for the last Record(), if there was one.
  absl::Status HoldUp(cudaStream_t stream) const {
    return event_ ? CheckCuda(cudaStreamWaitEvent(stream, event_.get(), 0)) : absl::OkStatus();
  }

 private:
  struct Destroy {
    void operator()(cudaEvent_t event) const { cudaEventDestroy(event); }
  };
  std::unique_ptr<CUevent_st, Destroy> event_;
};

}  // namespace shoal

#endif  // SHOAL_WORKER_LINK_NCCL_EVENT_H_
