#ifndef SHOAL_WORKER_LINK_FRAMING_H_
#define SHOAL_WORKER_LINK_FRAMING_H_

#include <array>
#include <cstddef>
#include <cstdint>
#include <vector>

#include "absl/functional/function_ref.h"
#include "worker/link/link.h"

// Frames as a stream of bytes: a header, the description, the payload.
namespace shoal {

struct FrameHeader {
  uint64_t epoch;
  uint64_t incarnation;
  uint64_t payload_bytes;
  uint32_t description_bytes;
  FrameKind kind;
  uint64_t body_checksum;
  // Of the fields above. A damaged size must not make the receiver allocate, or wait, for nothing.
  uint64_t header_checksum;
};

class EncodedFrame {
 public:
  explicit EncodedFrame(const Frame& frame);

  std::array<std::span<const std::byte>, 3> parts() const {
    return {std::as_bytes(std::span(&header_, 1)), frame_.description, frame_.payload};
  }

 private:
  const Frame& frame_;
  FrameHeader header_;
};

class FrameAssembler {
 public:
  // `read` fills the start of its argument with what has come, and returns how much that is.
  absl::StatusOr<std::optional<Frame>> Next(absl::FunctionRef<size_t(std::span<std::byte>)> read);

 private:
  FrameHeader header_{.kind = FrameKind::kHandOff};
  size_t header_filled_ = 0;
  std::vector<std::byte> body_;  // Only grows.
  size_t body_filled_ = 0;
};

}  // namespace shoal

#endif  // SHOAL_WORKER_LINK_FRAMING_H_
