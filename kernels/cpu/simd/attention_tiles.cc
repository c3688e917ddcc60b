#include <type_traits>

#include "common/rounding.h"
#include "kernels/cpu/simd/kernels.h"
#include "kernels/cpu/simd/tiles.h"

namespace shoal::cpu::SHOAL_KERNEL_SET {
namespace {

constexpr int kQ8BlockBytes = 34;

// Up to so many queries, q8_0 is decoded in the registers. More share a copy in floats.
constexpr int kMostDecodingQueries = 8;

enum class RowForm { kFloats, kHalves, kKeyBlocks, kValueBlocks };

// A page's keys or values as rows of 32.
struct PageRows {
  const std::byte* data;
  size_t stride;  // Between rows, but for kKeyBlocks.
  RowForm form;
  ptrdiff_t ahead = 0;  // To what is read next.
};

// A vector of positions, at one dimension of a page's keys.
SHOAL_INLINE Floats LoadKeys(KvType type, const std::byte* keys, int dim, int token) {
  if (type == KvType::kF16) return LoadHalves(keys + (dim * kPageTokens + token) * 2);
  const KeyBlock& block = reinterpret_cast<const KeyBlock*>(keys)[dim / 32];
  return LoadHalves(block.scales + token) *
         ToFloats(LoadSignedBytes(block.codes[dim % 32] + token));
}

// A vector of dimensions, from one position's block of q8_0.
SHOAL_INLINE Floats LoadValues(const std::byte* block, int first) {
  using Halves = uint16_t __attribute__((vector_size(sizeof(Floats) / 2)));
  const Halves scales = Halves{} + Load<uint16_t>(block);
  return LoadHalves(&scales) * ToFloats(LoadSignedBytes(block + 2 + first));
}

// A tile reads every page's keys, then every page's values. These are the distances from one of
// those to the next.
bool IsLast(const AttentionTile& tile, int page) {
  return (page + 1) * kPageTokens >= tile.visible[tile.end_query - 1];
}

ptrdiff_t AfterKeys(const AttentionTile& tile, int page) {
  if (!IsLast(tile, page)) return tile.keys[page + 1] - tile.keys[page];
  if (tile.shape.values_in_keys) return tile.next_keys - tile.keys[page];
  return tile.keys[tile.first_page] + tile.values_offset - tile.keys[page];
}

ptrdiff_t AfterValues(const AttentionTile& tile, int page) {
  if (!IsLast(tile, page)) return tile.keys[page + 1] - tile.keys[page];
  return tile.next_keys - (tile.keys[page] + tile.values_offset);
}

bool HasFewQueries(const AttentionTile& tile) {
  return tile.end_query - tile.first_query <= kMostDecodingQueries;
}

// [dim][token]
PageRows KeysOf(const AttentionTile& tile, int page, float* room) {
  const std::byte* keys = tile.keys[page];
  const ptrdiff_t ahead = AfterKeys(tile, page);
  if (tile.shape.type == KvType::kF16)
    return {keys, kPageTokens * sizeof(uint16_t), RowForm::kHalves, ahead};
  if (HasFewQueries(tile)) return {keys, 0, RowForm::kKeyBlocks, ahead};
  for (int dim = 0; dim < tile.shape.key_dim; ++dim) {
    Prefetch(keys, ahead + dim * kQ8BlockBytes);
    SHOAL_UNROLL
    for (int token = 0; token < kPageTokens; token += kLanes) {
      Store(LoadKeys(KvType::kQ8_0, keys, dim, token), room + dim * kPageTokens + token);
    }
  }
  return {reinterpret_cast<const std::byte*>(room), kPageTokens * sizeof(float), RowForm::kFloats};
}

SHOAL_INLINE void Transpose(Floats (&rows)[kLanes]) {
  SHOAL_UNROLL
  for (int round = 1; round < kLanes; round *= 2) {
    Floats zipped[kLanes];
    SHOAL_UNROLL
    for (int i = 0; i < kLanes / 2; ++i) {
      zipped[2 * i] = ZipLow(rows[i], rows[i + kLanes / 2]);
      zipped[2 * i + 1] = ZipHigh(rows[i], rows[i + kLanes / 2]);
    }
    SHOAL_UNROLL
    for (int i = 0; i < kLanes; ++i) rows[i] = zipped[i];
  }
}

// Decodes dimensions [first, first + 32) of a page's values into [token][32], padded with zeros.
void DecodeValues(const AttentionTile& tile, int page, int first, float* room) {
  const KvShape& shape = tile.shape;
  const std::byte* values = tile.keys[page] + tile.values_offset;
  const ptrdiff_t ahead = AfterValues(tile, page);
  for (int i = 0; i < 32; i += kLanes) {
    const int lanes = Min(kLanes, shape.value_dim - first - i);
    for (int token = 0; token < kPageTokens; token += kLanes) {
      Floats rows[kLanes] = {};
      if (shape.values_in_keys) {
        SHOAL_UNROLL
        for (int j = 0; j < kLanes; ++j) {
          if (j < lanes) rows[j] = LoadKeys(shape.type, tile.keys[page], first + i + j, token);
        }
        Transpose(rows);
      } else if (shape.type == KvType::kQ8_0) {
        SHOAL_UNROLL
        for (int j = 0; j < kLanes; ++j) {
          const std::byte* block =
              values + ((token + j) * shape.value_dim + first) / 32 * kQ8BlockBytes;
          Prefetch(block, ahead);
          rows[j] = LoadValues(block, i);
        }
      } else if (lanes > 0) {
        SHOAL_UNROLL
        for (int j = 0; j < kLanes; ++j) {
          rows[j] = LoadFirstShorts<LoadHalves>(
              values + ((token + j) * shape.value_dim + first + i) * 2, lanes);
        }
      }
      SHOAL_UNROLL
      for (int j = 0; j < kLanes; ++j) Store(rows[j], room + (token + j) * 32 + i);
    }
  }
}

// [token][32 dims from `first`]
PageRows ValuesOf(const AttentionTile& tile, int page, int first, float* room) {
  const KvShape& shape = tile.shape;
  if (shape.type == KvType::kF16 && !shape.values_in_keys && first + 32 <= shape.value_dim) {
    return {tile.keys[page] + tile.values_offset + first * 2, shape.value_dim * sizeof(uint16_t),
            RowForm::kHalves, AfterValues(tile, page)};
  }
  if (shape.type == KvType::kQ8_0 && !shape.values_in_keys && HasFewQueries(tile)) {
    return {tile.keys[page] + tile.values_offset + first / 32 * kQ8BlockBytes,
            static_cast<size_t>(shape.value_dim / 32 * kQ8BlockBytes), RowForm::kValueBlocks,
            AfterValues(tile, page)};
  }
  DecodeValues(tile, page, first, room);
  return {reinterpret_cast<const std::byte*>(room), 32 * sizeof(float), RowForm::kFloats};
}

// Rows of floats, one for each query.
struct QueryRows {
  float* data;
  int stride;
};

// For two vectors of each row, from `lane` on.
template <RowForm kForm, int kQueries>
SHOAL_INLINE void AccumulateRows(Floats (&sums)[kQueries][2], const float* const (&x)[kQueries],
                                 const PageRows& rows, int lane, int first, int end) {
  if constexpr (kForm == RowForm::kKeyBlocks) {
    for (; first < end; first += 32) {
      const KeyBlock& block = reinterpret_cast<const KeyBlock*>(rows.data)[first / 32];
      const Floats scales[2] = {LoadHalves(block.scales + lane),
                                LoadHalves(block.scales + lane + kLanes)};
      AccumulateTile(sums, x, first, first + 32, [&](size_t i, int v) SHOAL_INLINE_LAMBDA {
        if (v == 0) Prefetch(rows.data + i * kQ8BlockBytes, rows.ahead);
        return scales[v] * ToFloats(LoadSignedBytes(block.codes[i - first] + lane + v * kLanes));
      });
    }
  } else {
    using Type = std::conditional_t<kForm == RowForm::kHalves, F16, F32>;
    AccumulateTile(sums, x, first, end, [&](size_t i, int v) SHOAL_INLINE_LAMBDA {
      const std::byte* row = rows.data + i * rows.stride;
      const int column = lane + v * kLanes;
      if (v == 0 && kForm != RowForm::kFloats) Prefetch(row, rows.ahead);
      return kForm == RowForm::kValueBlocks ? LoadValues(row, column)
                                            : Type::Widen(row + column * Type::kBytes);
    });
  }
}

// out[q][0..32) = (itself, or zero) + the sum in order of x[q][i] * rows[i][0..32), for i from
// `first` to `end`.
template <RowForm kForm, int kQueries>
void AddRowsOf(const PageRows& rows, QueryRows x, int query, int first, int end, bool from_zero,
               QueryRows out) {
  const float* factors[kQueries];
  SHOAL_UNROLL
  for (int q = 0; q < kQueries; ++q) factors[q] = x.data + (query + q) * x.stride;
  for (int lane = 0; lane < 32; lane += 2 * kLanes) {
    float* at = out.data + query * out.stride + lane;
    Floats sums[kQueries][2];
    SHOAL_UNROLL
    for (int q = 0; q < kQueries; ++q) {
      sums[q][0] = from_zero ? Floats{} : Load<Floats>(at + q * out.stride);
      sums[q][1] = from_zero ? Floats{} : Load<Floats>(at + q * out.stride + kLanes);
    }
    AccumulateRows<kForm>(sums, factors, rows, lane, first, end);
    SHOAL_UNROLL
    for (int q = 0; q < kQueries; ++q) {
      Store(sums[q][0], at + q * out.stride);
      Store(sums[q][1], at + q * out.stride + kLanes);
    }
  }
}

template <int kQueries>
SHOAL_INLINE void AddRows(const PageRows& rows, QueryRows x, int query, int first, int end,
                          bool from_zero, QueryRows out) {
  constexpr decltype(&AddRowsOf<RowForm::kFloats, kQueries>) kByForm[] = {
      AddRowsOf<RowForm::kFloats, kQueries>, AddRowsOf<RowForm::kHalves, kQueries>,
      AddRowsOf<RowForm::kKeyBlocks, kQueries>, AddRowsOf<RowForm::kValueBlocks, kQueries>};
  kByForm[static_cast<int>(rows.form)](rows, x, query, first, end, from_zero, out);
}

int FirstQuerySeeing(const AttentionTile& tile, int page) {
  int query = tile.first_query;
  while (tile.visible[query] <= page * kPageTokens) ++query;
  return query;
}

int EndQuerySeeing(const AttentionTile& tile, int page) {
  int query = tile.end_query;
  while (tile.hidden[query - 1] >= (page + 1) * kPageTokens) --query;
  return query;
}

void ScorePage(const AttentionTile& tile, int page, const AttentionScratch& scratch) {
  const PageRows keys = KeysOf(tile, page, scratch.page);
  const int dims = tile.shape.key_dim;
  ForEachTile<kFloatTileTokens>(
      FirstQuerySeeing(tile, page), EndQuerySeeing(tile, page), [&]<int kQueries>(int query) {
        AddRows<kQueries>(keys, {scratch.queries, dims}, query, 0, dims, true,
                          {scratch.scores + page * kPageTokens, kTilePositions});
      });
}

// A position that a query cannot see is skipped, not given a weight of zero: it may hold NaN.
void AddPageValues(const AttentionTile& tile, int page, const AttentionScratch& scratch,
                   bool from_zero, float* weighted) {
  const int padded_dims = PaddedValueDim(tile.shape);
  const int first_query = FirstQuerySeeing(tile, page);
  const int end_query = EndQuerySeeing(tile, page);
  const QueryRows weights = {scratch.scores + page * kPageTokens, kTilePositions};
  const auto begin_of = [&](int query) {
    return Larger(0, tile.hidden[query] - page * kPageTokens);
  };
  const auto end_of = [&](int query) {
    return Min(kPageTokens, tile.visible[query] - page * kPageTokens);
  };
  for (int dim = 0; dim < padded_dims; dim += 32) {
    const PageRows values = ValuesOf(tile, page, dim, scratch.page);
    const QueryRows out = {weighted + dim, padded_dims};
    ForEachTile<kFloatTileTokens>(first_query, end_query, [&]<int kQueries>(int query) {
      // All of these queries see the positions from `begin` up to `end`.
      const int last = query + kQueries - 1;
      const int begin = begin_of(last);
      const int end = Larger(begin, end_of(query));
      for (int q = query; begin_of(q) < begin; ++q) {
        AddRows<1>(values, weights, q, begin_of(q), Min(begin, end_of(q)), false, out);
      }
      AddRows<kQueries>(values, weights, query, begin, end, from_zero, out);
      for (int q = last; end_of(q) > end; --q) {
        AddRows<1>(values, weights, q, end, end_of(q), false, out);
      }
    });
  }
}

void PagedAttention(const AttentionTile& tile, const AttentionScratch& scratch,
                    const SoftmaxState& out) {
  const int pages = CeilDiv<int>(tile.visible[tile.end_query - 1], kPageTokens);
  for (int page = tile.first_page; page < pages; ++page) ScorePage(tile, page, scratch);
  for (int q = tile.first_query; q < tile.end_query; ++q) {
    // Starting within the tile rotates the stripes, which a fold in halves does not notice.
    out.total[q] = Exponentiate(scratch.scores + q * kTilePositions + tile.hidden[q],
                                tile.visible[q] - tile.hidden[q], tile.scale, out.largest[q]);
  }
  // Unless a window cuts the tile, its first position starts every query's sums.
  const bool cut = tile.hidden[tile.end_query - 1] > 0;
  if (cut) {
    __builtin_memset(out.weighted, 0, sizeof(float) * tile.end_query * PaddedValueDim(tile.shape));
  }
  for (int page = tile.first_page; page < pages; ++page) {
    AddPageValues(tile, page, scratch, page == 0 && !cut, out.weighted);
  }
}

void Merge(const SoftmaxState& tile, int first_query, int end_query, int padded_dims,
           const SoftmaxState& merged) {
  ForEachVector(end_query - first_query, [&](int first, int lanes) {
    first += first_query;
    const Floats old_largest = LoadFirst(merged.largest + first, lanes);
    const Floats tile_largest = LoadFirst(tile.largest + first, lanes);
    const Floats largest = Larger(tile_largest, old_largest);
    const Floats keep = Exp(old_largest - largest);
    const Floats add = Exp(tile_largest - largest);
    const Floats total = LoadFirst(merged.total + first, lanes) * keep;
    StoreFirst(largest, lanes, merged.largest + first);
    StoreFirst(Fma(LoadFirst(tile.total + first, lanes), add, total), lanes, merged.total + first);
    for (int q = 0; q < lanes; ++q) {
      const float* from = tile.weighted + (first + q) * padded_dims;
      float* to = merged.weighted + (first + q) * padded_dims;
      for (int i = 0; i < padded_dims; i += kLanes) {
        Store(Fma(Load<Floats>(from + i), Splat(add[q]), Load<Floats>(to + i) * keep[q]), to + i);
      }
    }
  });
}

void Finish(const float* weighted, float total, int dims, float* out) {
  const float inverse = 1 / total;
  ForEachVector(dims, [&](int i, int lanes) SHOAL_INLINE_LAMBDA {
    StoreFirst(Load<Floats>(weighted + i) * inverse, lanes, out + i);
  });
}

// A pair of halves moves as one word.
void TransposeKeys(const std::byte* const* entries, int dims, std::byte* keys) {
  constexpr int kRowBytes = kPageTokens * sizeof(uint16_t);
  for (int token = 0; token < kPageTokens; token += kLanes) {
    ForEachVector(dims / 2, [&](int pair, int pairs) SHOAL_INLINE_LAMBDA {
      Floats rows[kLanes];
      SHOAL_UNROLL
      for (int i = 0; i < kLanes; ++i)
        rows[i] = LoadFirst(reinterpret_cast<const float*>(entries[token + i]) + pair, pairs);
      Transpose(rows);
      std::byte* to = keys + 2 * pair * kRowBytes + token * sizeof(uint16_t);
      SHOAL_UNROLL
      for (int i = 0; i < kLanes; ++i) {
        if (i >= pairs) break;
        StoreShorts(BitsOf(rows[i]), to + 2 * i * kRowBytes);
        StoreShorts(BitsOf(rows[i]) >> 16, to + (2 * i + 1) * kRowBytes);
      }
    });
  }
}

void ScoreIndex(const std::byte* keys, View queries, const float* weights, float* scores) {
  const PageRows rows = {keys, kPageTokens * sizeof(uint16_t), RowForm::kHalves};
  Floats totals[kPageTokens / kLanes] = {};
  ForEachTile<kFloatTileTokens>(0, queries.heads, [&]<int kHeads>(int first) {
    alignas(kCacheLine) float dots[kHeads][kPageTokens];
    AddRowsOf<RowForm::kHalves, kHeads>(
        rows, {queries.at(0, first), static_cast<int>(queries.head_stride)}, 0, 0, queries.cols,
        true, {dots[0], kPageTokens});
    for (int head = 0; head < kHeads; ++head) {
      const Floats weight = Splat(weights != nullptr ? weights[first + head] : 1);
      SHOAL_UNROLL
      for (int v = 0; v < kPageTokens / kLanes; ++v)
        totals[v] = Fma(weight, Larger(Load<Floats>(dots[head] + v * kLanes), Floats{}), totals[v]);
    }
  });
  __builtin_memcpy(scores, totals, sizeof(totals));
}

}  // namespace

constinit const AttentionKernels kAttentionKernels = {.attend = PagedAttention,
                                                      .merge = Merge,
                                                      .finish = Finish,
                                                      .transpose_keys = TransposeKeys,
                                                      .score_index = ScoreIndex};

}  // namespace shoal::cpu::SHOAL_KERNEL_SET
