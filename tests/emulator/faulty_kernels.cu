#include "kernels/cuda/ptx.h"
#include "tests/emulator/faulty_kernels.h"

namespace shoal::emulator {
namespace {

using cuda::kAllLanes;

__global__ void ReverseKernel(Mistake mistake, uint32_t* words) {
  const int i = threadIdx.x;
  uint32_t* shared = cuda::SharedMemory<uint32_t>();
  if (i % 4 == 0 && mistake != Mistake::kSharedNotWritten) cuda::CopyAsync(shared + i, words + i);
  cuda::CommitCopies();
  if (mistake != Mistake::kCopyNotAwaited) cuda::WaitForCopies();
  if (mistake == Mistake::kDivergentBarrier && i < 32) __syncthreads();
  __syncthreads();
  uint32_t word = shared[kReversedWords - 1 - i];
  if (mistake == Mistake::kReadPastEnd) word += words[i + 1];
  if (mistake == Mistake::kMisaligned) word += cuda::LoadStreaming(words + 1).x;
  if (mistake == Mistake::kPastSharedMemory) word += shared[i + 1];
  if (mistake == Mistake::kMaskWithoutSelf) word = __shfl_sync(1, word, 0);
  if (mistake == Mistake::kLaneMissesShuffle) {
    if (i != 5) word = __shfl_sync(kAllLanes, word, 0);
    __syncthreads();
  }
  if (mistake == Mistake::kPartialMma && i != 5) {
    int32_t sums[4] = {};
    cuda::MmaS8(shared, shared, sums);
  }
  words[i] = word;
}

__global__ void MultiplyKernel(Numbers numbers, const uint32_t* a, const uint32_t* b, uint32_t* c) {
  const int g = threadIdx.x / 4;
  const int t = threadIdx.x % 4;
  const uint32_t rows[4] = {a[8 * g + t], a[8 * g + 64 + t], a[8 * g + 4 + t], a[8 * g + 68 + t]};
  const uint32_t columns[2] = {b[8 * g + t], b[8 * g + 4 + t]};
  int32_t integers[4];
  float floats[4];
  const auto at = [&](int r) { return c + 8 * g + 64 * (r / 2) + 2 * t + r % 2; };
  for (int r = 0; r < 4; ++r) floats[r] = integers[r] = *at(r);
  if (numbers == Numbers::kS8) cuda::MmaS8(rows, columns, integers);
  if (numbers == Numbers::kF16) cuda::MmaF16(rows, columns, floats);
  if (numbers == Numbers::kBf16) cuda::MmaBf16(rows, columns, floats);
  for (int r = 0; r < 4; ++r)
    *at(r) = numbers == Numbers::kS8 ? integers[r] : static_cast<int32_t>(floats[r]);
}

__global__ void ExchangeKernel(uint32_t* results) {
  const uint32_t lane = threadIdx.x;
  uint32_t* own = results + kLaneResults * lane;
  own[0] = __shfl_sync(kAllLanes, lane, 11, 8);
  own[1] = __shfl_up_sync(kAllLanes, lane, 3, 16);
  own[2] = __shfl_down_sync(kAllLanes, lane, 3, 16);
  own[3] = __shfl_xor_sync(lane < 16 ? 0xffff : 0xffff0000, lane, 5);
  own[4] = __ballot_sync(kAllLanes, lane % 4 == 1);
  own[5] = __match_any_sync(kAllLanes, lane / 8);
}

}  // namespace

void Reverse(cuda::Queue& queue, const cuda::LaunchShape& shape, Mistake mistake, uint32_t* words) {
  queue.Launch(ReverseKernel, shape, mistake, words);
}

void Multiply(cuda::Queue& queue, Numbers numbers, const uint32_t* a, const uint32_t* b,
              uint32_t* c) {
  queue.Launch(MultiplyKernel, {1, 32}, numbers, a, b, c);
}

void ExchangeLanes(cuda::Queue& queue, uint32_t* results) {
  queue.Launch(ExchangeKernel, {1, 32}, results);
}

}  // namespace shoal::emulator
