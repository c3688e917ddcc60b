#include "worker/forward/ngram_reader.h"

#include <algorithm>
#include <span>

#include "common/status_macros.h"
#include "worker/weights/tensor_conversion.h"

namespace shoal {
namespace {

Chunk PlaceOfRow(const NgramTable& table, int64_t row) {
  // All but the last are alike.
  const TensorRef& part = table.parts[row / table.parts[0].rows];
  const auto bytes = static_cast<uint32_t>(part.stored_row_bytes());
  return {static_cast<uint32_t>(part.file), part.offset + row % table.parts[0].rows * bytes, bytes};
}

}  // namespace

void NgramReader::ListRows(const NgramTable& table, const cluster::Step& step) {
  const std::span<int32_t> page_tokens = runner_.state().page_tokens();
  chunks_.clear();
  for (const cluster::SequenceStep& sequence : step.sequences()) {
    const auto token_at = [&](size_t position) -> int32_t& {
      return page_tokens[size_t{kPageTokens} * sequence.pages(position / kPageTokens) +
                         position % kPageTokens];
    };
    size_t position = sequence.first_position();
    for (const int32_t token : sequence.tokens()) {
      token_at(position) = token;
      int32_t latest[NgramTable::kLongest];
      const size_t count = std::min(table.multipliers.size(), position + 1);
      for (size_t i = 0; i < count; ++i) latest[i] = token_at(position - i);
      for (const NgramTable::Head& head : table.heads)
        chunks_.push_back(PlaceOfRow(table, table.RowOf(head, {latest, count})));
      ++position;
    }
  }
}

absl::Status NgramReader::DecodeRows(const TensorRef& part) {
  stored_.resize(chunks_.size() * part.stored_row_bytes());
  rows_.resize(chunks_.size() * part.cols);
  SHOAL_RETURN_IF_ERROR(runner_.source().ReadScattered(chunks_, stored_));
  return DecodeTableRows(runner_.source(), part, stored_.data(), rows_);
}

absl::Status NgramReader::Fill(const cluster::Step& step, View stream) {
  Scratch& scratch = runner_.scratch();
  for (const NgramTable& table : runner_.spec().ngrams) {
    ListRows(table, step);
    SHOAL_RETURN_IF_ERROR(DecodeRows(table.parts[0]));
    scratch.Send(rows_, scratch.normed);
    runner_.device().Copy(View::Dense(scratch.normed.data, stream.rows, 1, table.width()),
                          stream.Cols(table.column, table.width()));
  }
  return absl::OkStatus();
}

}  // namespace shoal
