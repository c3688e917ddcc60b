#include "kernels/reference/recurrence.h"

#include <algorithm>

#include "kernels/recurrence.h"
#include "kernels/reference/sums.h"

namespace shoal::reference {
namespace {

// Calls step(row, state) for each row in order, with its span's `to` slot.
template <typename Step>
void ForEachToken(const RecurrentBatch& batch, size_t state_floats, Step step) {
  for (size_t span = 0; span < batch.sequences.size; ++span) {
    const auto [from, to] = batch.slots.data[span];
    float* state = batch.state(to);
    if (from < 0) {
      std::fill_n(state, state_floats, 0.0F);
    } else if (from != to) {
      std::copy_n(batch.state(from), state_floats, state);
    }
    const SequenceSpan& sequence = batch.sequences.data[span];
    for (int i = 0; i < sequence.rows; ++i) step(sequence.first_row + i, state);
  }
}

float SumOfSquares(const float* x, int count) {
  StripedSum squares;
  for (int i = 0; i < count; ++i) squares.Add(i, x[i], x[i]);
  return squares.Total();
}

// A column of the state times x.
float ColumnTimes(const float* column, const float* x, int dims) {
  float total = 0;
  for (int first = 0; first < dims; first += kDeltaSpanDims) {
    float sum = 0;
    for (int i = first; i < std::min(dims, first + kDeltaSpanDims); ++i)
      sum = Fma(column[i], x[i], sum);
    total += sum;
  }
  return total;
}

}  // namespace

// A state is [column][its last inputs, oldest first].
void CausalConv(View x, DeviceSpan<const float> taps, int dilation, const RecurrentBatch& batch,
                View out) {
  const int count = static_cast<int>(taps.size / x.cols);
  const int kept = (count - 1) * dilation;
  ForEachToken(batch, ConvStateFloats(x.cols, kept + 1), [&](int row, float* state) {
    for (int col = 0; col < x.cols; ++col) {
      float* last = state + col * kept;
      float inputs[kMostConvTaps];
      *std::copy_n(last, kept, inputs) = x.at(row)[col];
      float sum = 0;
      for (int i = 0; i < count; ++i)
        sum = Fma(taps.data[col * count + i], inputs[i * dilation], sum);
      out.at(row)[col] = SiluTimes(sum, 1);
      std::copy_n(inputs + 1, kept, last);
    }
  });
}

// A state is [value head][column][key_dim].
void DeltaRule(const DeltaRuleBatch& operands, const RecurrentBatch& batch) {
  const DeltaShape& shape = operands.shape;
  const int dims = shape.key_dim;
  ForEachToken(batch, DeltaStateFloats(shape), [&](int row, float* state) {
    for (int head = 0; head < shape.value_heads; ++head) {
      const float* given_query = operands.queries.at(row, KeyHeadOf(shape, head));
      const float* given_key = operands.keys.at(row, KeyHeadOf(shape, head));
      const float query_factor = QueryFactor(SumOfSquares(given_query, dims), dims);
      const float key_factor = KeyFactor(SumOfSquares(given_key, dims));
      float query[kMostDeltaKeyDim];
      float key[kMostDeltaKeyDim];
      float decays[kMostDeltaKeyDim];
      float recalling[kMostDeltaKeyDim];
      for (int i = 0; i < dims; ++i) {
        query[i] = given_query[i] * query_factor;
        key[i] = given_key[i] * key_factor;
        decays[i] = DecayOf(operands, row, head, i);
        recalling[i] = shape.decay_by_dim ? key[i] * decays[i] : key[i];
      }
      const float decay = shape.decay_by_dim ? 1 : DecayOf(operands, row, head);
      const float beta = BetaOf(operands.betas.at(row)[head]);
      for (int col = 0; col < shape.value_dim; ++col) {
        float* column = state + (head * shape.value_dim + col) * dims;
        const float delta = DeltaOf(operands.values.at(row, head)[col],
                                    ColumnTimes(column, recalling, dims), decay, beta);
        for (int i = 0; i < dims; ++i) column[i] = Fma(key[i], delta, column[i] * decays[i]);
        operands.out.at(row, head)[col] = ColumnTimes(column, query, dims);
      }
    }
  });
}

}  // namespace shoal::reference
