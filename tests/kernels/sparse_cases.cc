#include "tests/kernels/sparse_cases.h"

#include <algorithm>
#include <cmath>
#include <numeric>

#include "kernels/api/workspace.h"
#include "kernels/self_test/random_rows.h"
#include "tests/cuda/device_arrays.h"
#include "tests/kernels/harness.h"

namespace shoal {
namespace {

std::vector<float> WholeNumbers(size_t count, uint64_t seed) {
  std::vector<float> values = RandomFloats(count, seed);
  for (float& value : values) value = std::round(value);
  return values;
}

// Every token has keys, of which a cache keeps those that end a group.
struct Inputs {
  explicit Inputs(const SparseCase& c)
      : tokens(c.depth + c.rows),
        scale(SparseCase::kSharpness / std::sqrt(static_cast<float>(c.shape.key_dim))),
        keys(RandomFloats(tokens * c.shape.heads * c.shape.key_dim, 1)),
        values(RandomFloats(tokens * c.shape.heads * c.shape.value_dim, 2)),
        queries(RandomFloats(c.rows * c.heads * c.shape.key_dim, 3)),
        sinks(RandomFloats(c.window > 0 ? c.heads : 0, 4, SparseCase::kSharpness)),
        index_keys(WholeNumbers(tokens * c.index_dim, 5)),
        index_queries(WholeNumbers(c.rows * c.index_heads * c.index_dim, 6)),
        index_weights(WholeNumbers(c.rows * c.index_heads, 7)) {}

  int tokens;
  float scale;
  std::vector<float> keys, values, queries, sinks, index_keys, index_queries, index_weights;
};

// The tokens whose keys a row attends to. One may be there twice: in the window, and as an entry.
std::vector<int> SeenBy(const SparseCase& c, const Inputs& in, int row) {
  const int end = c.depth + row + 1;
  std::vector<std::pair<double, int>> groups;
  for (int group = 0; group < end / c.group; ++group) {
    const float* key = &in.index_keys[((group + 1) * c.group - 1) * c.index_dim];
    double score = 0;
    for (int head = row * c.index_heads; head < (row + 1) * c.index_heads; ++head) {
      score += in.index_weights[head] *
               std::max(0.0, std::inner_product(key, key + c.index_dim,
                                                &in.index_queries[head * c.index_dim], 0.0));
    }
    groups.emplace_back(-score, group);
  }
  std::ranges::sort(groups);
  if (c.budget > 0 && groups.size() > c.budget) groups.resize(c.budget);
  groups.emplace_back(0, end / c.group);
  std::vector<int> seen;
  for (const auto& [score, group] : groups) {
    for (int token = group * c.group + c.shape.ratio - 1;
         token < std::min(end, (group + 1) * c.group); token += c.shape.ratio)
      seen.push_back(token);
  }
  for (int token = std::max(0, end - c.window); token < end; ++token) seen.push_back(token);
  return seen;
}

}  // namespace

absl::StatusOr<std::vector<float>> SparseCase::Run(Device& device, int chunk) const {
  const Inputs in(*this);
  DeviceArrays arrays(device);
  std::vector<int32_t> pages(CeilDiv(in.tokens, kPageTokens));
  std::iota(pages.rbegin(), pages.rend(), 0);
  const PagedBatch all{arrays.Put(std::vector<SequenceSpan>{{0, in.tokens, 0, 0}}),
                       arrays.Put(pages), in.tokens};
  const auto view = [&](const std::vector<float>& values, int count, int parts) {
    return View::Dense(arrays.Put(values).data, count, parts,
                       static_cast<int>(values.size()) / count / parts);
  };
  const auto stored = [&](const KvShape& own, View keys, View values) {
    const KvCache cache{own, arrays.Blank<std::byte>(pages.size() * KvPageBytes(own))};
    device.StoreKv(keys, own.values_in_keys ? View() : values, all, cache);
    return cache;
  };
  const View keys = view(in.keys, in.tokens, shape.heads);
  const View values = view(in.values, in.tokens, shape.heads);
  KvShape by_token = shape;
  by_token.ratio = 1;
  const KvCache cache = stored(shape, keys, values);
  const KvCache window_cache = window > 0 ? stored(by_token, keys, values) : KvCache{};
  const KvCache index = stored({KvType::kF16, 1, index_dim, 0, true, true, group},
                               view(in.index_keys, in.tokens, 1), {});
  const View queries = view(in.queries, rows, heads);
  const View index_queries = view(in.index_queries, rows, index_heads);
  const View index_weights = view(in.index_weights, rows, 1);
  const AttentionRule rule{in.scale, window, arrays.Put(in.sinks)};
  const DeviceSpan<float> out = arrays.Blank<float>(rows * heads * shape.value_dim);

  for (int first = 0; first < rows; first += chunk) {
    DeviceArrays call(device);
    const int count = std::min(chunk, rows - first);
    std::vector<SequenceSpan> spans = {{0, count - count / 2, depth + first, 0}};
    if (count > 1) spans.push_back({spans[0].rows, count / 2, depth + first + spans[0].rows, 0});
    const PagedBatch batch{call.Put(spans), all.pages, depth + first + count};
    const Selection selection{View::Dense(call.Blank<float>(count * budget).data, count, 1, budget),
                              group, budget > 0 ? budget : INT32_MAX};
    const DeviceBytes workspace = call.Blank<std::byte>(std::max(
        SelectionWorkspaceBytes(index.shape, count, in.tokens),
        AttentionWorkspaceBytes(shape, count, heads, in.tokens + window, device.info().threads)));
    const NoAllocations none(device);
    if (budget > 0)
      device.SelectEntries(
          {index_queries.Rows(first, count), index_weights.Rows(first, count), batch, index},
          selection, workspace);
    device.SparseAttention(
        queries.Rows(first, count), {batch, cache, selection, batch, window_cache}, rule,
        View::Dense(out.data, rows, heads, shape.value_dim).Rows(first, count), workspace);
  }
  return arrays.GetOrError(out);
}

std::vector<double> SparseCase::Exact() const {
  Inputs in(*this);
  in.keys = Rounded(shape.type, in.keys);
  in.values = Rounded(shape.type, in.values);
  std::vector<double> out;
  for (int row = 0; row < rows; ++row) {
    const std::vector<int> seen = SeenBy(*this, in, row);
    for (int head = 0; head < heads; ++head) {
      const float* query = &in.queries[(row * heads + head) * shape.key_dim];
      std::vector<double> sums(shape.value_dim);
      double total = in.sinks.empty() ? 0 : std::exp(double{in.sinks[head]});
      for (const int token : seen) {
        const int at = token * shape.heads + head / (heads / shape.heads);
        const float* key = &in.keys[at * shape.key_dim];
        const float* value = shape.values_in_keys ? key : &in.values[at * shape.value_dim];
        const double weight =
            std::exp(in.scale * std::inner_product(key, key + shape.key_dim, query, 0.0));
        total += weight;
        for (int d = 0; d < shape.value_dim; ++d) sums[d] += weight * value[d];
      }
      for (const double sum : sums) out.push_back(sum / total);
    }
  }
  return out;
}

std::vector<SparseCase> SparseCases() {
  using enum KvType;
  return {
      {{kF16, 1, 16, 8, true, true}, 2, /*group=*/1, /*budget=*/5, /*depth=*/0, /*rows=*/70},
      {{kF16, 1, 576, 512, true, true}, 3, 1, 2048, 2045, 6, 0, 64, 128},
      {{kQ8_0, 1, 64, 32, true, true}, 17, 1, 300, 5000, 3},
      {{kF16, 2, 256, 256, false, true}, 4, 4, 512, 2049, 7, 0, 4, 256},
      {{kQ8_0, 2, 32, 32, false, true}, 2, 16, 3, 50, 50},
      {{kF16, 1, 512, 512, true, true, 4}, 2, 4, 512, 4094, 5, /*window=*/128},
      {{kQ8_0, 1, 32, 32, true, true, 4}, 5, 4, 2, 0, 40, 3},
      {{kF16, 1, 16, 16, true, true, 128}, 2, 128, 0, 120, 20, 12},
      {{kF16, 1, 16, 16, true, true, 128}, 2, 128, 0, 33020, 6, 128},
  };
}

}  // namespace shoal
