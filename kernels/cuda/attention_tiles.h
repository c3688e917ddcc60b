#ifndef SHOAL_KERNELS_CUDA_ATTENTION_TILES_H_
#define SHOAL_KERNELS_CUDA_ATTENTION_TILES_H_

#include <cstddef>
#include <cstdint>

#include "kernels/cuda/collectives.h"
#include "kernels/cuda/half_instructions.h"
#include "kernels/cuda/kv_pages.h"

// How a block brings a page's keys and values into shared memory, as rows of halves.
namespace shoal::cuda {

// The rows of one matrix product, and the numbers that it adds up.
inline constexpr int kMmaRows = 16;
inline constexpr int kMmaDepth = 16;

SHOAL_INLINE constexpr int PaddedDim(int dims) {
  return (dims + kMmaDepth - 1) / kMmaDepth * kMmaDepth;
}
// An odd number of 16-byte words, so that the eight rows of a matrix lie in different banks.
SHOAL_INLINE constexpr int TileStride(int dims) { return PaddedDim(dims) + 8; }

// The halves that one page takes.
SHOAL_INLINE constexpr int StageHalves(const KvShape& shape) {
  return kPageTokens *
         (TileStride(shape.key_dim) + (shape.values_in_keys ? 0 : TileStride(shape.value_dim)));
}

// Four int8 codes times a scale, as halves.
__device__ __forceinline__ uint2 Dequantize(uint32_t codes, uint32_t scale_twice) {
  // A byte below 0x64 is the half 1024 + byte, which spares a conversion.
  constexpr uint32_t kOffsetTwice = 0x64806480;
  const uint32_t bytes = codes ^ 0x80808080;
  const auto pair = [&](uint32_t selector) {
    return ptx::MulF16x2(ptx::SubF16x2(__byte_perm(bytes, 0x64, selector), kOffsetTwice),
                         scale_twice);
  };
  return {pair(0x4140), pair(0x4342)};
}

// Copies panels of one width. Consecutive threads take consecutive pieces, which lie together in
// the page.
class PanelLoader {
 public:
  __device__ __forceinline__ PanelLoader(KvType type, int dims)
      : dims_(dims),
        piece_(type == KvType::kQ8_0 ? kCodes
               : dims % kHalves == 0 ? kHalves
                                     : kPair),
        first_(Place(threadIdx.x * piece_)),
        step_(Place(blockDim.x * piece_)) {}

  // Rows from `tokens` on become zeros. The copy may be asynchronous.
  __device__ __forceinline__ void Load(const std::byte* panel, int tokens, uint16_t* tile) const {
    const auto* halves = reinterpret_cast<const uint16_t*>(panel);
    const int begin = threadIdx.x * piece_;
    const int step = blockDim.x * piece_;
    const int end = kPageTokens * dims_;
    const int filled = tokens * dims_;
    Cursor at = first_;
    if (piece_ == kHalves) {
      for (int i = begin; i < end; i += step) {
        uint16_t* to = tile + Advance(at);
        if (i < filled) {
          CopyAsync(to, halves + i);
        } else {
          *reinterpret_cast<uint4*>(to) = {};
        }
      }
    } else if (piece_ == kPair) {
      Sweep<4>(
          begin, end, step,
          [&](int i) { return i < filled ? *reinterpret_cast<const uint32_t*>(halves + i) : 0; },
          [&](int, uint32_t pair) { *reinterpret_cast<uint32_t*>(tile + Advance(at)) = pair; });
    } else {
      const uint16_t* scales = halves + end / 2;
      Sweep<3>(
          begin, end, step,
          [&](int i) {
            return i < filled ? Codes{LoadStreaming(panel + i), scales[i / kScaleValues]} : Codes{};
          },
          [&](int, const Codes& piece) {
            const uint32_t scale = piece.scale * 0x10001;
            const uint2 a = Dequantize(piece.codes.x, scale);
            const uint2 b = Dequantize(piece.codes.y, scale);
            const uint2 c = Dequantize(piece.codes.z, scale);
            const uint2 d = Dequantize(piece.codes.w, scale);
            auto* to = reinterpret_cast<uint4*>(tile + Advance(at));
            to[0] = {a.x, a.y, b.x, b.y};
            to[1] = {c.x, c.y, d.x, d.y};
          });
    }
  }

 private:
  // The values in a piece.
  static constexpr int kPair = 2;
  static constexpr int kHalves = 8;
  static constexpr int kCodes = 16;

  struct Codes {
    uint4 codes;
    uint32_t scale;
  };
  // A place in the tile. Stepping one spares a division for each piece.
  struct Cursor {
    int offset;
    int column;
  };

  __device__ __forceinline__ Cursor Place(int value) const {
    return {value / dims_ * TileStride(dims_) + value % dims_, value % dims_};
  }
  // Returns the offset that it had.
  __device__ __forceinline__ int Advance(Cursor& at) const {
    const int offset = at.offset;
    at = {offset + step_.offset, at.column + step_.column};
    if (at.column >= dims_) at = {at.offset + TileStride(dims_) - dims_, at.column - dims_};
    return offset;
  }

  int dims_;
  int piece_;
  Cursor first_;
  Cursor step_;
};

}  // namespace shoal::cuda

#endif  // SHOAL_KERNELS_CUDA_ATTENTION_TILES_H_
