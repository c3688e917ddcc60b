#include "worker/link/framing.h"

#include <xxhash.h>

namespace shoal {
namespace {

constexpr uint64_t kMaxPayloadBytes = uint64_t{4} << 30;

uint64_t BodyChecksum(const Frame& frame) {
  return XXH3_64bits(frame.payload.data(), frame.payload.size()) ^
         XXH64(frame.description.data(), frame.description.size(), 0);
}

uint64_t HeaderChecksum(const FrameHeader& header) {
  return XXH3_64bits(&header, offsetof(FrameHeader, header_checksum));
}

}  // namespace

EncodedFrame::EncodedFrame(const Frame& frame)
    : frame_(frame), header_{frame.epoch,          frame.incarnation,
                             frame.payload.size(), static_cast<uint32_t>(frame.description.size()),
                             frame.kind,           BodyChecksum(frame)} {
  header_.header_checksum = HeaderChecksum(header_);
}

absl::StatusOr<std::optional<Frame>> FrameAssembler::Next(
    absl::FunctionRef<size_t(std::span<std::byte>)> read) {
  if (header_filled_ < sizeof(header_)) {
    header_filled_ += read(std::as_writable_bytes(std::span(&header_, 1)).subspan(header_filled_));
    if (header_filled_ < sizeof(header_)) return std::nullopt;
  }
  if (header_.header_checksum != HeaderChecksum(header_) ||
      header_.payload_bytes > kMaxPayloadBytes) {
    return absl::DataLossError("a frame's header failed its checksum");
  }
  const size_t size = header_.description_bytes + header_.payload_bytes;
  if (body_.size() < size) {
    body_ = std::vector<std::byte>();  // First, so that the old and the new are never both held.
    body_.resize(size);
  }
  const std::span<std::byte> body = std::span(body_).first(size);
  body_filled_ += read(body.subspan(body_filled_));
  if (body_filled_ < size) return std::nullopt;

  header_filled_ = body_filled_ = 0;
  const Frame frame{header_.kind, header_.epoch, header_.incarnation,
                    body.first(header_.description_bytes), body.subspan(header_.description_bytes)};
  if (header_.body_checksum != BodyChecksum(frame)) {
    return absl::DataLossError("a frame failed its checksum");
  }
  return frame;
}

}  // namespace shoal
