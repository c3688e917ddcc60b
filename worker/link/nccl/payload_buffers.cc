#include "worker/link/nccl/payload_buffers.h"

#include <algorithm>
#include <cstring>

#include "kernels/cuda/cuda_device.h"

namespace shoal {

absl::Status PayloadBuffer::Allocate(Device& device, size_t capacity) {
  device_ = &device;
  stream_ = cuda::ComputeStreamOf(device);
  capacity_ = LinkBufferBytes(std::max(capacity, kPatternBytes)) - sizeof(uint64_t);
  SHOAL_ASSIGN_OR_RETURN(memory_, device.Allocate(capacity_ + sizeof(uint64_t)));
  SHOAL_ASSIGN_OR_RETURN(staging_, device.AllocateStaging(kPatternBytes + sizeof(uint64_t)));
  // The allocation itself may be ordered on the device's stream.
  return Release();
}

absl::Status PayloadBuffer::Fill(DeviceSpan<const std::byte> from) {
  size_ = from.size;
  SHOAL_RETURN_IF_ERROR(Copy(memory_.data(), from.data, size_, cudaMemcpyDeviceToDevice));
  return TakeChecksum();
}

absl::Status PayloadBuffer::FillWithPattern(std::span<const std::byte> from) {
  size_ = from.size();
  std::ranges::copy(from, staging_.data());
  SHOAL_RETURN_IF_ERROR(Copy(memory_.data(), staging_.data(), size_, cudaMemcpyHostToDevice));
  return TakeChecksum();
}

Communicator::Transfer PayloadBuffer::Receiving(size_t size) {
  size_ = size;
  return {false, bytes(), &used_, &moved_};
}

absl::Status PayloadBuffer::Examine(bool is_pattern) {
  if (is_pattern) {
    SHOAL_RETURN_IF_ERROR(Copy(staging_.data(), memory_.data(), size_, cudaMemcpyDeviceToHost));
  }
  return TakeChecksum();
}

absl::StatusOr<std::optional<uint64_t>> PayloadBuffer::Checksum() const {
  SHOAL_ASSIGN_OR_RETURN(const bool taken, used_.Reached());
  if (!taken) return std::nullopt;
  uint64_t sum = 0;
  std::memcpy(&sum, staging_.data() + kPatternBytes, sizeof(sum));
  return sum;
}

absl::Status PayloadBuffer::Copy(void* to, const void* from, size_t size, cudaMemcpyKind kind) {
  return CheckCuda(cudaMemcpyAsync(to, from, size, kind, stream_));
}

absl::Status PayloadBuffer::TakeChecksum() {
  auto* sum = reinterpret_cast<uint64_t*>(memory_.data() + capacity_);
  SHOAL_RETURN_IF_ERROR(CheckCuda(cudaMemsetAsync(sum, 0, sizeof(*sum), stream_)));
  device_->Checksum(bytes(), 0, sum);
  SHOAL_RETURN_IF_ERROR(
      Copy(staging_.data() + kPatternBytes, sum, sizeof(*sum), cudaMemcpyDeviceToHost));
  return used_.Record(stream_);
}

absl::Status PayloadBuffers::Allocate(Device& device, size_t capacity) {
  for (PayloadBuffer& buffer : buffers_) SHOAL_RETURN_IF_ERROR(buffer.Allocate(device, capacity));
  return absl::OkStatus();
}

}  // namespace shoal
