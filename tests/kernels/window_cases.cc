#include "tests/kernels/window_cases.h"

#include <algorithm>
#include <cmath>
#include <random>
#include <utility>

#include "absl/strings/str_cat.h"
#include "common/status_macros.h"
#include "kernels/arithmetic.h"
#include "kernels/cuda/attention_splits.h"
#include "kernels/quant/row_codec.h"
#include "kernels/self_test/random_rows.h"
#include "tests/cuda/device_arrays.h"
#include "tests/kernels/harness.h"

namespace shoal {
namespace {

constexpr int32_t kWildPage = 1 << 30;
constexpr int kWildEntries = 9;

}  // namespace

WindowCase::WindowCase(const KvShape& shape, int heads, int window, bool sinks,
                       std::vector<Sequence> sequences)
    : shape_(shape), heads_(heads), window_(window), sequences_(std::move(sequences)) {
  int tokens = 0;
  for (const auto& [depth, rows] : sequences_) {
    first_tokens_.push_back(tokens);
    tokens += depth + rows - FirstSeenFrom(depth);
    rows_ += rows;
  }
  keys_ = RandomFloats(tokens * shape.heads * shape.key_dim, 1);
  values_ = RandomFloats(tokens * shape.heads * shape.value_dim, 2);
  queries_ = RandomFloats(rows_ * heads * 2 * shape.key_dim, 3);
  sinks_ = RandomFloats(sinks ? heads : 0, 4, kSharpness);
  for (float& sink : sinks_) sink += kSharpness;
}

int WindowCase::FirstSeenFrom(int position) const {
  return window_ == 0 ? 0 : std::max(0, position - window_ + 1);
}

size_t WindowCase::Offset(size_t sequence, int position, int dims) const {
  const int token = first_tokens_[sequence] + position - FirstSeenFrom(sequences_[sequence].depth);
  return static_cast<size_t>(token) * shape_.heads * dims;
}

float WindowCase::scale() const {
  return kSharpness / std::sqrt(static_cast<float>(shape_.key_dim));
}

absl::StatusOr<std::vector<float>> WindowCase::Run(Device& device, const Batching& batching) const {
  DeviceArrays arrays(device);
  const auto [type, kv_heads, key_dim, value_dim, values_in_keys, sparse, ratio] = shape_;
  float* keys = arrays.Put(keys_).data;
  float* values = arrays.Put(values_).data;
  const View queries =
      View::Dense(arrays.Put(queries_).data, rows_, heads_, 2 * key_dim).Cols(0, key_dim);
  const DeviceSpan<float> out = arrays.Blank<float>(rows_ * heads_ * value_dim);
  const AttentionRule rule = {scale(), window_, arrays.Put(sinks_)};

  for (int first = 0; first < rows_; first += batching.chunk) {
    DeviceArrays call(device);
    const int count = std::min(batching.chunk, rows_ - first);
    std::vector<SequenceSpan> spans;
    std::vector<std::pair<int, SequenceSpan>> stored;
    std::vector<int32_t> table(kWildEntries, kWildPage);
    int pages = 0;
    int longest = 0;
    for (int i = 0, row = 0; i < sequences_.size(); row += sequences_[i++].rows) {
      const int begin = std::max(first, row);
      const int rows = std::min(first + count, row + sequences_[i].rows) - begin;
      if (rows <= 0) continue;
      const int position = sequences_[i].depth + begin - row;
      const int seen = FirstSeenFrom(position);
      const int first_page = static_cast<int>(table.size()) - seen / kPageTokens;
      spans.push_back({begin - first, rows, position, first_page});
      stored.push_back({i, {0, position + rows - seen, seen, first_page}});
      for (int page = seen / kPageTokens; page * kPageTokens < position + rows; ++page)
        table.push_back(pages++);
      table.insert(table.end(), kWildEntries, kWildPage);
      longest = std::max(longest, position + rows);
    }
    for (int32_t& page : table) page = page == kWildPage ? page : pages - 1 - page;

    const KvCache cache = {shape_, call.Blank<std::byte>(pages * KvPageBytes(shape_))};
    const PagedBatch batch = {call.Put(spans), call.Put(table), longest};
    for (const auto& [i, span] : stored) {
      device.StoreKv(
          View::Dense(keys + Offset(i, span.first_position, key_dim), span.rows, kv_heads, key_dim),
          View::Dense(values + Offset(i, span.first_position, value_dim), span.rows, kv_heads,
                      value_dim),
          {call.Put(std::vector{span}), batch.pages, longest}, cache);
    }
    const DeviceBytes workspace = call.Blank<std::byte>(
        batching.wave
            ? sizeof(float) * cuda::PartialFloats(value_dim) * count * heads_ * (1 + *batching.wave)
            : AttentionWorkspaceBytes(shape_, count, heads_, std::min(longest, 1024),
                                      device.info().threads));
    const NoAllocations none(device);
    device.PagedAttention(queries.Rows(first, count), batch, cache, rule,
                          View::Dense(out.data, rows_, heads_, value_dim).Rows(first, count),
                          workspace);
  }
  return arrays.GetOrError(out);
}

std::vector<double> WindowCase::Exact() const {
  const auto [type, kv_heads, key_dim, value_dim, values_in_keys, sparse, ratio] = shape_;
  const std::vector<float> keys = Rounded(type, keys_);
  const std::vector<float> values = Rounded(type, values_);
  std::vector<double> out;
  const float* query = queries_.data();
  for (size_t i = 0; i < sequences_.size(); ++i) {
    for (int row = 0; row < sequences_[i].rows; ++row) {
      const int position = sequences_[i].depth + row;
      for (int head = 0; head < heads_; ++head, query += 2 * key_dim) {
        const int kv_head = head / (heads_ / kv_heads);
        std::vector<double> sums(value_dim);
        double total = sinks_.empty() ? 0 : std::exp(double{sinks_[head]});
        for (int seen = FirstSeenFrom(position); seen <= position; ++seen) {
          const float* key = &keys[Offset(i, seen, key_dim) + kv_head * key_dim];
          const float* value =
              values_in_keys ? key : &values[Offset(i, seen, value_dim) + kv_head * value_dim];
          double score = 0;
          for (int d = 0; d < key_dim; ++d) score += double{key[d]} * query[d];
          const double weight = std::exp(score * scale());
          total += weight;
          for (int d = 0; d < value_dim; ++d) sums[d] += weight * value[d];
        }
        for (const double sum : sums) out.push_back(sum / total);
      }
    }
  }
  return out;
}

std::vector<WindowCase> WindowCases() {
  using enum KvType;
  return {
      {{kF16, 2, 8, 8}, 2, 1, false, {{0, 3}, {1020, 40}}},
      {{kF16, 1, 16, 16}, 3, 5, true, {{0, 9}, {765, 45}, {31, 2}}},
      {{kQ8_0, 1, 32, 32}, 1, 33, true, {{20, 50}, {1290, 60}}},
      {{kF16, 1, 64, 64}, 8, 128, true, {{120, 12}, {890, 9}, {1'000'000, 1}}},
      {{kQ8_0, 2, 64, 32}, 4, 128, false, {{1020, 7}}},
      {{kF16, 1, 6, 2}, 2, 300, true, {{1060, 14}, {295, 8}, {1535, 2}}},
      {{kF16, 1, 26, 18, true}, 4, 300, false, {{805, 10}}},
      {{kF16, 1, 8, 8}, 2, 1100, true, {{2118, 8}}},
      {{kF16, 1, 256, 256}, 8, 0, true, {{0, 2}, {255, 3}}},
      {{kF16, 2, 8, 8}, 4, 0, true, {{1022, 4}}},
      {{kF16, 1, 8, 8}, 1, INT32_MAX, false, {{510, 4}}},
  };
}

WindowCase RandomWindowCase(uint32_t seed) {
  std::mt19937 random(seed);
  const auto below = [&](int end) { return static_cast<int>(random() % end); };
  constexpr int kWindows[] = {1, 5, 32, 33, 128, 256, 257, 300};
  const int window = kWindows[seed % std::size(kWindows)];
  const KvShape shape =
      below(3) == 0 ? KvShape{KvType::kQ8_0, 1, 32, 32} : KvShape{KvType::kF16, 1, 8, 8};
  const int heads = 1 + below(5);
  const bool sinks = below(2) == 0;
  std::vector<WindowCase::Sequence> sequences(1 + below(2));
  for (auto& [depth, rows] : sequences) {
    rows = 1 + below(40);
    // The rows cross the edge of a tile, or their windows' starts do.
    depth = kTilePositions * below(6);
    depth += below(2) * window;
    depth = std::max(0, depth - below(rows + 1));
  }
  return {shape, heads, window, sinks, sequences};
}

absl::Status CheckThatNanLeavesWithTheWindow(Device& device) {
  constexpr int kDepth = 500;
  constexpr int kRows = 50;
  constexpr int kHeads = 2;
  constexpr size_t kCols = kHeads * 32;
  constexpr int kSpoiled = 507;
  for (const KvType type : {KvType::kF16, KvType::kQ8_0}) {
    for (const int window : {5, 33}) {
      for (const bool in_key : {false, true}) {
        WindowCase c({type, 1, 32, 32}, kHeads, window, true, {{kDepth, kRows}, {kSpoiled, 2}});
        SHOAL_ASSIGN_OR_RETURN(const std::vector<float> clean, c.Run(device, {}));
        *(in_key ? c.key(kSpoiled) : c.value(kSpoiled)) = kNan;
        SHOAL_ASSIGN_OR_RETURN(const std::vector<float> out, c.Run(device, {}));
        for (int row = 0; row < kRows + 2; ++row) {
          const bool sees = kDepth + row >= kSpoiled && kDepth + row < kSpoiled + window;
          if (sees ? std::isnan(out[row * kCols])
                   : std::equal(&out[row * kCols], &out[row * kCols] + kCols, &clean[row * kCols]))
            continue;
          return absl::InternalError(absl::StrCat("row ", row, " with a window of ", window));
        }
      }
    }
  }
  return absl::OkStatus();
}

}  // namespace shoal
