#ifndef SHOAL_KERNELS_CUDA_HANDLES_H_
#define SHOAL_KERNELS_CUDA_HANDLES_H_

#include <cuda_runtime_api.h>

#include <memory>
#include <type_traits>

#include "absl/base/thread_annotations.h"
#include "absl/status/statusor.h"
#include "absl/strings/string_view.h"
#include "absl/synchronization/mutex.h"

namespace shoal::cuda {

// "what: the runtime's words". Running out of memory is RESOURCE_EXHAUSTED.
absl::Status StatusOf(cudaError_t error, absl::string_view what);

template <auto kDestroy>
struct Destroyer {
  template <typename T>
  void operator()(T* handle) const {
    kDestroy(handle);
  }
};
template <typename Handle, auto kDestroy>
using Owned = std::unique_ptr<std::remove_pointer_t<Handle>, Destroyer<kDestroy>>;

using OwnedStream = Owned<cudaStream_t, cudaStreamDestroy>;
using OwnedEvent = Owned<cudaEvent_t, cudaEventDestroy>;

// A card's first error, which every later Wait() gives. Any thread may use it.
class CardState {
 public:
  explicit CardState(int ordinal) : ordinal_(ordinal) {}

  int ordinal() const { return ordinal_; }
  absl::Status status() const;

  void Fail(const absl::Status& status);
  // Keeps `error` if it is one. True if it is not.
  bool Check(cudaError_t error, absl::string_view what);

  // Makes it the calling thread's card.
  void Enter() { Check(cudaSetDevice(ordinal_), "cannot select the card"); }

  // For the calling thread's card. Null after a failure.
  OwnedStream MakeStream();
  OwnedEvent MakeEvent();

 private:
  const int ordinal_;
  mutable absl::Mutex mutex_;
  absl::Status status_ ABSL_GUARDED_BY(mutex_);
};

}  // namespace shoal::cuda

#endif  // SHOAL_KERNELS_CUDA_HANDLES_H_
