#include "kernels/cuda/row_ops.h"
#include "kernels/cuda/rows.h"
#include "kernels/self_test/checksum.h"

namespace shoal::cuda {
namespace {

constexpr int kThreads = 256;

OpShape ByValues(const View& x) {
  return {x.rows, BlocksFor(x.heads * x.cols, kPartValues), 0, ThreadsFor(x.heads * x.cols, 4)};
}

void QueueNorm(Queue& queue, const NormOp& op) {
  QueueOp(queue, op, {op.x.rows, op.x.heads, op.shared_bytes(), ThreadsFor(op.x.cols, 4)},
          {op.addend, op.x, op.out});
}

__global__ void __launch_bounds__(kThreads)
    ChecksumKernel(const uint8_t* bytes, size_t size, uint64_t first_word, uint64_t* sum) {
  const size_t words = size / sizeof(uint64_t);
  const size_t thread = size_t{blockIdx.x} * kThreads + threadIdx.x;
  uint64_t own = 0;
  Sweep<8>(
      thread, words, size_t{gridDim.x} * kThreads,
      [&](size_t i) { return reinterpret_cast<const uint64_t*>(bytes)[i]; },
      [&](size_t i, uint64_t word) { own += ChecksumTerm(word, first_word + i); });
  if (thread == 0) {
    uint64_t last = 0;
    for (size_t i = size; i > words * sizeof(uint64_t); --i) last = last << 8 | bytes[i - 1];
    own += ChecksumTerm(last, first_word + words);
  }
  own = WarpSum(own);
  // NOLINTNEXTLINE(google-runtime-int): the type that CUDA's atomics take.
  if (LaneIndex() == 0) atomicAdd(reinterpret_cast<unsigned long long*>(sum), own);
}

template <typename Word>
__global__ void __launch_bounds__(kThreads)
    CopyRowsKernel(const Word* from, const int32_t* from_rows, Word* to, const int32_t* to_rows,
                   size_t row_words) {
  const int row = blockIdx.x;
  from += (from_rows ? from_rows[row] : row) * row_words;
  to += (to_rows ? to_rows[row] : row) * row_words;
  Sweep<4, size_t>(
      blockIdx.y * blockDim.x + threadIdx.x, row_words, gridDim.y * blockDim.x,
      [&](size_t i) { return from[i]; }, [&](size_t i, Word word) { to[i] = word; });
}

template <typename Word>
void CopyWords(Queue& queue, const std::byte* from, DeviceSpan<const int32_t> from_rows,
               std::byte* to, DeviceSpan<const int32_t> to_rows, int count, size_t row_bytes) {
  const size_t words = row_bytes / sizeof(Word);
  // A row may be as long as an expert, so it can have many blocks.
  const dim3 grid(count, Smaller(BlocksFor(words, 4 * kThreads), 1024));
  queue.Launch(CopyRowsKernel<Word>, {grid, dim3(ThreadsFor(words, 4))},
               reinterpret_cast<const Word*>(from), from_rows.empty() ? nullptr : from_rows.data,
               reinterpret_cast<Word*>(to), to_rows.empty() ? nullptr : to_rows.data, words);
}

}  // namespace

void Checksum(Queue& queue, DeviceSpan<const std::byte> bytes, uint64_t first_word, uint64_t* sum) {
  const int blocks = Smaller(BlocksFor(bytes.size, 8 * sizeof(uint64_t) * kThreads),
                             4 * queue.card().multiprocessors);
  queue.Launch(ChecksumKernel, {dim3(blocks), dim3(kThreads)}, bytes.as<const uint8_t>().data,
               bytes.size, first_word, sum);
}

void FlagNotFinite(Queue& queue, View x, DeviceSpan<int32_t> flags) {
  QueueOp(queue, FlagOp{x, flags.data}, {x.rows, 1, 0, ThreadsFor(x.cols, 8)},
          {x, {flags.data, sizeof(int32_t)}});
}

void CopyRows(Queue& queue, const std::byte* from, DeviceSpan<const int32_t> from_rows,
              std::byte* to, DeviceSpan<const int32_t> to_rows, int count, size_t row_bytes) {
  const size_t offsets =
      reinterpret_cast<uintptr_t>(from) | reinterpret_cast<uintptr_t>(to) | row_bytes;
  const auto copy = offsets % sizeof(uint4) == 0      ? CopyWords<uint4>
                    : offsets % sizeof(uint32_t) == 0 ? CopyWords<uint32_t>
                                                      : CopyWords<uint8_t>;
  copy(queue, from, from_rows, to, to_rows, count, row_bytes);
}

void Copy(Queue& queue, View from, View to) {
  QueueOp(queue, CopyOp{from, to}, ByValues(from), {from, to});
}

void RmsNorm(Queue& queue, View x, DeviceSpan<const float> weight, float epsilon, View out) {
  QueueNorm(queue, {{}, 0, x, weight, epsilon, out});
}

void AddScaled(Queue& queue, View x, float scale, View sum) {
  QueueOp(queue, AddScaledOp{x, scale, sum}, ByValues(x), {x, sum});
}

void Gate(Queue& queue, View gates, GateActivation activation, View x) {
  QueueOp(queue, GateOp{gates, activation == GateActivation::kSilu, x}, ByValues(x), {gates, x});
}

void Rope(Queue& queue, View x, DeviceSpan<const float> angles, RopePairing pairing) {
  NormAndRope(queue, {.rotated = x}, {.rotated = {.heads = 0}}, 0, angles, pairing);
}

void AddAndNorm(Queue& queue, View x, float scale, View sum, DeviceSpan<const float> weight,
                float epsilon, View out) {
  QueueNorm(queue, {x, scale, sum, weight, epsilon, out});
}

void NormAndRope(Queue& queue, const RotatedHeads& queries, const RotatedHeads& keys, float epsilon,
                 DeviceSpan<const float> angles, RopePairing pairing) {
  const RopeOp op = {queries, keys, epsilon, angles.data, pairing == RopePairing::kAdjacent};
  QueueOp(queue, op,
          {queries.rotated.rows, BlocksFor(op.heads(), kPartHeads), 0,
           ThreadsFor(op.heads() * kWarpLanes, 1)},
          {queries.normed, queries.rotated, keys.normed, keys.rotated});
}

void Combine(Queue& queue, DeviceSpan<const uint16_t> outputs, DeviceSpan<const float> weights,
             int top_k, float scale, View sum) {
  QueueOp(queue, CombineOp{outputs.data, weights.data, top_k, scale, sum}, ByValues(sum),
          {{outputs.data, int64_t{2} * top_k * sum.cols}, {weights.data, int64_t{4} * top_k}, sum});
}

}  // namespace shoal::cuda
