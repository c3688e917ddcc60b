#include "tests/kernels/recurrence_cases.h"

#include <algorithm>
#include <cmath>
#include <numeric>
#include <random>
#include <utility>

#include "common/status_macros.h"
#include "kernels/self_test/random_rows.h"
#include "tests/kernels/harness.h"

namespace shoal {
namespace {

struct Piece {
  int first_token;  // Among all sequences'.
  int tokens;
  StateSlots slots;
};

struct Schedule {
  std::vector<std::vector<Piece>> calls;  // The last repeats what the others did.
  int slots = 0;
};

Schedule MakeSchedule(const std::vector<int>& lengths, uint32_t seed) {
  std::mt19937 random(seed);
  Schedule schedule;
  std::vector<Piece> repeats;
  int end = 0;
  for (const int length : lengths) {
    int token = std::exchange(end, end + length);
    int slot = -1;
    Piece repeat = {token, length, {-1, schedule.slots++}};
    for (size_t call = 0; token < end; call += random() % 2) {
      const int most = random() % 2 == 0 ? 3 : 40;
      const int count = seed == 0 ? length : std::min<int>(end - token, random() % most);
      const int to = slot >= 0 && random() % 2 == 0 ? slot : schedule.slots++;
      if (slot >= 0 && to != slot && random() % 2 == 0)
        repeat = {token, end - token, {slot, repeat.slots.to}};
      if (call == schedule.calls.size()) schedule.calls.emplace_back();
      schedule.calls[call].push_back({token, count, {slot, to}});
      token += count;
      slot = to;
    }
    if (repeat.slots.from >= 0) repeats.push_back(repeat);
  }
  schedule.calls.push_back(repeats);
  return schedule;
}

}  // namespace

RecurrentCase::RecurrentCase(std::vector<int> lengths, int input_cols, int output_cols,
                             size_t state_floats)
    : lengths_(std::move(lengths)),
      input_cols_(input_cols),
      output_cols_(output_cols),
      state_floats_(state_floats),
      inputs_(RandomFloats(tokens() * input_cols, 1)) {}

int RecurrentCase::tokens() const { return std::accumulate(lengths_.begin(), lengths_.end(), 0); }

absl::StatusOr<std::vector<float>> RecurrentCase::Run(Device& device, uint32_t seed) const {
  constexpr int kGap = 16;  // After each slot and each row of outputs.
  const Schedule schedule = MakeSchedule(lengths_, seed);
  DeviceArrays arrays(device);
  const int stride = static_cast<int>(state_floats_) + kGap;
  const DeviceSpan<float> states = arrays.Blank<float>(schedule.slots * stride);
  const auto gaps_are_blank = [](const std::vector<float>& rows, int cols) {
    for (size_t i = 0; i < rows.size(); ++i) {
      if (i % (cols + kGap) >= cols && !std::isnan(rows[i])) return false;
    }
    return true;
  };

  const int size = tokens() * output_cols_;
  std::vector<float> results(2 * size);
  for (const std::vector<Piece>& call : schedule.calls) {
    std::vector<float> x;
    std::vector<SequenceSpan> spans;
    std::vector<StateSlots> slots;
    int rows = 0;
    for (const Piece& piece : call) {
      const float* first = &inputs_[piece.first_token * input_cols_];
      x.insert(x.end(), first, first + piece.tokens * input_cols_);
      spans.push_back({std::exchange(rows, rows + piece.tokens), piece.tokens});
      slots.push_back(piece.slots);
    }
    const DeviceSpan<float> out = arrays.Blank<float>(rows * (output_cols_ + kGap));
    Call(arrays, View::Dense(arrays.Put(x).data, rows, 1, input_cols_),
         {arrays.Put(spans), arrays.Put(slots), states.data, stride},
         View::Dense(out.data, rows, 1, output_cols_ + kGap).Cols(0, output_cols_));
    SHOAL_ASSIGN_OR_RETURN(const std::vector<float> values, arrays.GetOrError(out));
    if (!gaps_are_blank(values, output_cols_)) return absl::InternalError("it wrote past a row");
    const float* row = values.data();
    for (const Piece& piece : call) {
      for (int i = 0; i < piece.tokens; ++i, row += output_cols_ + kGap) {
        float* to = &results[(piece.first_token + i) * output_cols_];
        if (&call != &schedule.calls.back()) std::copy_n(row, output_cols_, to);
        std::copy_n(row, output_cols_, to + size);
      }
    }
  }
  SHOAL_ASSIGN_OR_RETURN(const std::vector<float> left, arrays.GetOrError(states));
  if (!gaps_are_blank(left, stride - kGap)) return absl::InternalError("it wrote past a state");
  return results;
}

ConvCase::ConvCase(int channels, int tap_count, std::vector<int> lengths)
    : RecurrentCase(std::move(lengths), channels, channels, ConvStateFloats(channels, tap_count)),
      taps(RandomFloats(channels * tap_count, 2)) {}

void ConvCase::Call(DeviceArrays& arrays, View x, const RecurrentBatch& batch, View out) const {
  const DeviceSpan<const float> on_device = arrays.Put(taps);
  const NoAllocations none(arrays.device);
  arrays.device.CausalConv(x, on_device, 1, batch, out);
}

DeltaCase::DeltaCase(const DeltaShape& shape, std::vector<int> lengths)
    : RecurrentCase(std::move(lengths),
                    2 * shape.key_heads * shape.key_dim + shape.value_heads * (shape.value_dim + 2),
                    shape.value_heads * shape.value_dim, DeltaStateFloats(shape)),
      shape(shape),
      decay_bias(RandomFloats(shape.value_heads, 2)) {
  // Some heads forget at once, and some hardly ever.
  constexpr float kScales[] = {-0.05F, -1, -0.002F, -90};
  for (int head = 0; head < shape.value_heads; ++head) decay_scale.push_back(kScales[head % 4]);
}

DeltaRuleBatch DeltaCase::Split(View x) const {
  int col = 0;
  const auto take = [&](int heads, int cols) {
    return x.Cols(std::exchange(col, col + heads * cols), heads * cols).SplitHeads(heads);
  };
  return {.shape = shape,
          .queries = take(shape.key_heads, shape.key_dim),
          .keys = take(shape.key_heads, shape.key_dim),
          .values = take(shape.value_heads, shape.value_dim),
          .decays = take(1, shape.value_heads),
          .betas = take(1, shape.value_heads)};
}

void DeltaCase::Call(DeviceArrays& arrays, View x, const RecurrentBatch& batch, View out) const {
  Device& device = arrays.device;
  DeltaRuleBatch operands = Split(x);
  operands.decay_bias = arrays.Put(decay_bias);
  operands.decay_scale = arrays.Put(decay_scale);
  operands.out = out.SplitHeads(shape.value_heads);
  const DeviceBytes workspace =
      arrays.Take(DeltaRuleWorkspaceBytes(shape, x.rows, device.info().threads));
  const NoAllocations none(device);
  device.DeltaRule(operands, batch, workspace);
}

std::vector<ConvCase> ConvCases() {
  return {{1, 2, {5}}, {21, 3, {1, 30, 2}}, {300, 4, {70, 1, 45}}, {130, 8, {3, 41}}};
}

std::vector<DeltaCase> DeltaCases() {
  return {{{1, 1, 1, 1}, {4}},
          {{2, 4, 8, 24}, {1, 50, 7}},
          {{2, 6, 24, 8, HeadSharing::kTiled}, {20, 2}},
          {{1, 2, 50, 37}, {18, 3}},
          {{1, 1, 96, 5}, {9}},
          {{1, 2, 128, 128}, {19, 2}},
          {{1, 1, kMostDeltaKeyDim, 16}, {17}}};
}

absl::StatusOr<std::vector<float>> RunGate(Device& device, const std::vector<float>& x, int heads,
                                           int cols, int gate_cols, GateActivation activation) {
  DeviceArrays arrays(device);
  const DeviceSpan<float> all = arrays.Put(x);
  const View both =
      View::Dense(all.data, static_cast<int>(x.size()) / heads / cols / 2, heads, 2 * cols);
  device.Gate(both.Cols(cols, gate_cols), activation, both.Cols(0, cols));
  return arrays.GetOrError(all);
}

}  // namespace shoal
