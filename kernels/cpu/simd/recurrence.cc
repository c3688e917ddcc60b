#include "kernels/recurrence.h"

#include "kernels/cpu/simd/kernels.h"
#include "kernels/cpu/simd/vector.h"

namespace shoal::cpu::SHOAL_KERNEL_SET {
namespace {

// A block's rows lie too far apart for the hardware to see the pattern.
constexpr int kRowsAhead = 4;
constexpr int kLineFloats = kCacheLine / sizeof(float);

SHOAL_INLINE void PrefetchAhead(const View& x, const float* at) {
  Prefetch(at, kRowsAhead * x.row_stride * static_cast<ptrdiff_t>(sizeof(float)));
}

// From [column][tap] to [tap][column].
void TransposeTaps(const ConvBlock& block, float (*taps)[kConvBlockCols]) {
  int col = 0;
  for (; block.tap_count == 4 && col + kLanes <= block.x.cols; col += kLanes) {
    Floats v[4];
    SHOAL_UNROLL
    for (int i = 0; i < 4; ++i) v[i] = Load<Floats>(block.taps + 4 * col + i * kLanes);
    const Floats evens[] = {Evens(v[0], v[1]), Evens(v[2], v[3])};
    const Floats odds[] = {Odds(v[0], v[1]), Odds(v[2], v[3])};
    Store(Evens(evens[0], evens[1]), taps[0] + col);
    Store(Evens(odds[0], odds[1]), taps[1] + col);
    Store(Odds(evens[0], evens[1]), taps[2] + col);
    Store(Odds(odds[0], odds[1]), taps[3] + col);
  }
  for (; col < block.x.cols; ++col) {
    for (int i = 0; i < block.tap_count; ++i) taps[i][col] = block.taps[col * block.tap_count + i];
  }
}

// In a decode step, a block is too short for its own work to hide the wait for memory.
void PrefetchNextBlock(const ConvBlock& block, int kept) {
  constexpr ptrdiff_t kBlockBytes = kConvBlockCols * sizeof(float);
  for (int col = 0; col < block.x.cols; col += kLineFloats) {
    for (int i = 0; i < kept; ++i) {
      Prefetch(block.from + i * block.state_stride + col, kBlockBytes);
      Prefetch(block.to + i * block.state_stride + col, kBlockBytes);
    }
    for (int i = 0; i < block.tap_count; ++i)
      Prefetch(block.taps + col * block.tap_count + i * kLineFloats, kBlockBytes * block.tap_count);
  }
}

void Convolve(const ConvBlock& block) {
  const View x = block.x;
  const int newest = block.tap_count - 1;
  const int kept = newest * block.dilation;
  alignas(kCacheLine) float taps[kMostConvTaps][kConvBlockCols];
  PrefetchNextBlock(block, kept);
  TransposeTaps(block, taps);
  // The state's rows, and then the span's.
  const auto input = [&](int i) SHOAL_INLINE_LAMBDA {
    return i < kept ? block.from + i * block.state_stride : x.at(i - kept);
  };
  for (int row = 0; row < x.rows; ++row) {
    const float* inputs[kMostConvTaps];
    for (int i = 0; i <= newest; ++i) inputs[i] = input(row + i * block.dilation);
    float* out = block.out.at(row);
    ForEachVector(x.cols, [&](int col, int lanes) SHOAL_INLINE_LAMBDA {
      PrefetchAhead(x, inputs[newest] + col);
      PrefetchAhead(block.out, out + col);
      Floats sum = {};
      for (int i = 0; i <= newest; ++i)
        sum = Fma(LoadFirst(taps[i] + col, lanes), LoadFirst(inputs[i] + col, lanes), sum);
      StoreFirst(sum / (1 + Exp(-sum)), lanes, out + col);
    });
  }
  for (int i = 0; i < kept; ++i) {
    __builtin_memmove(block.to + i * block.state_stride, input(x.rows + i), x.cols * sizeof(float));
  }
}

void PrepareDeltaRow(const DeltaRuleBatch& operands, int row) {
  const int dims = operands.shape.key_dim;
  for (int head = 0; head < operands.shape.key_heads; ++head) {
    float* query = operands.queries.at(row, head);
    float* key = operands.keys.at(row, head);
    Scale(query, dims, QueryFactor(SumOfSquares(query, dims), dims));
    Scale(key, dims, KeyFactor(SumOfSquares(key, dims)));
  }
  for (int head = 0; head < operands.shape.value_heads; ++head) {
    const int count = operands.shape.decay_by_dim ? dims : 1;
    for (int i = 0; i < count; ++i)
      operands.decays.at(row)[head * count + i] = DecayOf(operands, row, head, i);
    float& beta = operands.betas.at(row)[head];
    beta = BetaOf(beta);
  }
}

constexpr int kBlockVectors = kDeltaBlockCols / kLanes;
using BlockRow = Floats[kBlockVectors];

// One pass over the state. If kUpdates, it applies `row`, whose key recalled `recalled`, and writes
// its output. If kRecalls, `recalled` becomes what the next row's key recalls.
template <bool kByDim, bool kUpdates, bool kRecalls>
SHOAL_INLINE void Pass(const DeltaBlock& block, int row, const float* from, BlockRow& recalled) {
  const int dims = block.keys.cols;
  const int cols = block.values.cols;
  float* to = block.to;
  const float* query = kUpdates ? block.queries.at(row) : nullptr;
  const float* key = kUpdates ? block.keys.at(row) : nullptr;
  const float* next_key = kRecalls ? block.keys.at(row + 1) : nullptr;
  const float* decays = kUpdates ? block.decays.at(row) : nullptr;
  const float* next_decays = kRecalls ? block.decays.at(row + 1) : nullptr;
  const float decay = kUpdates && !kByDim ? *decays : 1;
  BlockRow delta = {};
  BlockRow out = {};
  SHOAL_UNROLL
  for (int v = 0; v < kBlockVectors; ++v) {
    if (kUpdates && v * kLanes < cols) {
      const float* values = block.values.at(row) + v * kLanes;
      PrefetchAhead(block.values, values);
      PrefetchAhead(block.out, block.out.at(row) + v * kLanes);
      const Floats value = LoadFirst(values, Min(kLanes, cols - v * kLanes));
      delta[v] = NanUnlessFinite(Fma(Splat(-decay), recalled[v], value) * *block.betas.at(row));
    }
    recalled[v] = Floats{};
  }

  for (int first = 0; first < dims; first += kDeltaSpanDims) {
    if constexpr (kUpdates && kRecalls) {
      SHOAL_UNROLL
      for (int i = 0; i < kDeltaSpanDims; i += kLineFloats) {
        PrefetchAhead(block.queries, query + first + i);
        PrefetchAhead(block.keys, key + first + i);
      }
    }
    BlockRow outs = {};
    BlockRow recalls = {};
    const size_t end = Min(dims, first + kDeltaSpanDims);
    for (size_t i = first; i < end; ++i) {
      const Floats own_key = Splat(kUpdates ? key[i] : 0);
      const Floats own_query = Splat(kUpdates ? query[i] : 0);
      const Floats next = Splat(!kRecalls ? 0
                                : kByDim  ? next_key[i] * next_decays[i]
                                          : next_key[i]);
      const Floats kept = Splat(kUpdates && kByDim ? decays[i] : decay);
      SHOAL_UNROLL
      for (int v = 0; v < kBlockVectors; ++v) {
        const size_t at = i * kDeltaBlockCols + v * kLanes;
        // The last pass fetches the next block, which is likely to be this thread's next task.
        if (!kRecalls && v * kLanes % kLineFloats == 0)
          Prefetch(block.from + at, dims * kDeltaBlockCols * ptrdiff_t{sizeof(float)});
        Floats state = Load<Floats>(from + at);
        if constexpr (kUpdates) {
          state = Fma(own_key, delta[v], state * kept);
          Store(state, to + at);
          outs[v] = Fma(state, own_query, outs[v]);
        }
        if constexpr (kRecalls) recalls[v] = Fma(state, next, recalls[v]);
      }
    }
    SHOAL_UNROLL
    for (int v = 0; v < kBlockVectors; ++v) {
      out[v] += outs[v];
      recalled[v] += recalls[v];
    }
  }

  SHOAL_UNROLL
  for (int v = 0; v < kBlockVectors; ++v) {
    if (kUpdates && v * kLanes < cols)
      StoreFirst(out[v], Min(kLanes, cols - v * kLanes), block.out.at(row) + v * kLanes);
  }
}

// A lane is a column. The block comes from memory once, and then stays in the first level of cache.
template <bool kByDim>
void Advance(const DeltaBlock& given) {
  const DeltaBlock block = given;  // Which no store can be taken to change.
  const int last = block.out.rows - 1;
  BlockRow recalled;
  Pass<kByDim, false, true>(block, -1, block.from, recalled);
  for (int row = 0; row < last; ++row)
    Pass<kByDim, true, true>(block, row, row == 0 ? block.from : block.to, recalled);
  Pass<kByDim, true, false>(block, last, last == 0 ? block.from : block.to, recalled);
}

void DeltaRule(const DeltaBlock& block) {
  (block.decay_by_dim ? Advance<true> : Advance<false>)(block);
}

}  // namespace

constinit const RecurrentKernels kRecurrentKernels = {
    .convolve = Convolve, .prepare_delta_row = PrepareDeltaRow, .delta_rule = DeltaRule};

}  // namespace shoal::cpu::SHOAL_KERNEL_SET
