#include "kernels/cuda/arena.h"

#include "common/size.h"
#include "common/status_macros.h"

namespace shoal::cuda {

absl::StatusOr<std::shared_ptr<Arena>> Arena::Create(int ordinal) {
  auto arena = std::make_shared<Arena>(ordinal);
  arena->card_.Enter();
  cudaMemPoolProps properties = {};
  properties.allocType = cudaMemAllocationTypePinned;
  properties.location.type = cudaMemLocationTypeDevice;
  properties.location.id = ordinal;
  cudaMemPool_t pool = nullptr;
  arena->card_.Check(cudaMemPoolCreate(&pool, &properties), "cannot create a memory pool");
  arena->pool_.reset(pool);
  arena->stream_ = arena->card_.MakeStream();
  SHOAL_RETURN_IF_ERROR(arena->card_.status());
  return arena;
}

absl::StatusOr<Allocation> Arena::Allocate(size_t bytes) {
  if (bytes == 0) return Allocation();
  card_.Enter();
  void* data = nullptr;
  cudaError_t error = cudaMallocFromPoolAsync(&data, bytes, pool_.get(), stream_.get());
  // Every stream may use it after this.
  if (error == cudaSuccess) error = cudaStreamSynchronize(stream_.get());
  if (error != cudaSuccess)
    return StatusOf(
        error, absl::StrCat("cannot allocate ", FormatSize(bytes), " on cuda:", card_.ordinal()));
  return Allocation(static_cast<std::byte*>(data), bytes,
                    [self = shared_from_this()](std::byte* at, size_t) {
                      self->card_.Enter();
                      cudaFreeAsync(at, self->stream_.get());
                      cudaStreamSynchronize(self->stream_.get());
                    });
}

absl::StatusOr<Allocation> Arena::AllocatePinned(size_t bytes) {
  if (bytes == 0) return Allocation();
  card_.Enter();
  void* data = nullptr;
  if (const cudaError_t error = cudaHostAlloc(&data, bytes, cudaHostAllocDefault);
      error != cudaSuccess) {
    return StatusOf(error, absl::StrCat("cannot pin ", FormatSize(bytes), " of host memory"));
  }
  return Allocation(static_cast<std::byte*>(data), bytes,
                    [self = shared_from_this()](std::byte* at, size_t) {
                      self->card_.Enter();
                      cudaFreeHost(at);
                    });
}

}  // namespace shoal::cuda
