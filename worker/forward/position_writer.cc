#include "worker/forward/position_writer.h"

#include <algorithm>
#include <array>

#include "common/portable_math.h"
#include "worker/forward/picture_spans.h"
#include "worker/forward/step_check.h"

namespace shoal {
namespace {

int EndOf(const cluster::SequenceStep& sequence) {
  return sequence.first_position() + sequence.tokens_size();
}

int FirstOf(const cluster::SequenceStep& sequence, Rows rows) {
  return rows == Rows::kAll ? sequence.first_position() : EndOf(sequence) - OutputRows(sequence);
}

}  // namespace

PositionWriter::PositionWriter(ModelRunner& runner, const BatchBuffers& buffers)
    : runner_(runner), buffers_(buffers) {
  pages_.reserve(std::max(buffers.pages.size, buffers.window_pages.size));
  angles_.reserve(buffers.angles.size);
  spans_.reserve(buffers.sequences.size);
  slots_.reserve(buffers.state_slots.size);
}

void PositionWriter::AppendAngles(const cluster::Step& step, Rows rows, const RopeSpec& rope) {
  for (const cluster::SequenceStep& sequence : step.sequences()) {
    for (int position = FirstOf(sequence, rows); position < EndOf(sequence); ++position) {
      const int spans = position / rope.growth_span;
      const double magnitude =
          rope.magnitude * (rope.growth > 0 ? 1 + rope.growth * portable::Log(1 + spans) : 1);
      const std::array<int, 3> by_axis = RopePositionOf(sequence, position - rope.lag);
      for (size_t pair = 0; pair < rope.frequencies.size(); ++pair) {
        const double place =
            rope.axes.empty() ? position - rope.lag : by_axis[static_cast<int>(rope.axes[pair])];
        const portable::SinCos angle = portable::SinCosOf(place * rope.frequencies[pair]);
        angles_.push_back(static_cast<float>(angle.cos * magnitude));
        angles_.push_back(static_cast<float>(angle.sin * magnitude));
      }
    }
  }
}

StepPositions PositionWriter::Write(const cluster::Step& step, Rows rows) {
  StepPositions positions;
  const ModelSpec& spec = runner_.spec();
  angles_.clear();
  for (size_t i = 0; i <= spec.other_ropes.size(); ++i) {
    const RopeSpec& rope = i == 0 ? spec.rope : spec.other_ropes[i - 1];
    const size_t first = angles_.size();
    AppendAngles(step, rows, rope);
    positions.ropes[i] = {buffers_.angles.subspan(first, angles_.size() - first), rope.pairing,
                          static_cast<int>(2 * rope.frequencies.size())};
  }
  runner_.scratch().Send(angles_, buffers_.angles);
  positions.paged = WritePages(step, rows, /*windowed=*/false);
  if (!buffers_.window_pages.empty())
    positions.windowed = WritePages(step, rows, /*windowed=*/true);
  if (!buffers_.state_slots.empty() && rows == Rows::kAll) WriteSlots(step, positions);
  return positions;
}

PagedBatch PositionWriter::WritePages(const cluster::Step& step, Rows rows, bool windowed) {
  pages_.clear();
  spans_.clear();
  int row = 0;
  int longest = 0;
  const TwoWay layers = runner_.spec().tower ? runner_.spec().tower->two_way : TwoWay::kNone;
  const bool two_way = layers == TwoWay::kAll || (windowed && layers == TwoWay::kWindowed);
  const cluster::SequenceStep* before = nullptr;
  for (const cluster::SequenceStep& sequence : step.sequences()) {
    const int first = FirstOf(sequence, rows);
    const int end = EndOf(sequence);
    if (first == end) continue;
    const int absent = windowed ? runner_.pools().FirstWindowPage(sequence.first_position()) : 0;
    const auto& pages = windowed ? sequence.window_pages() : sequence.pages();
    // As one span, a token and its drafts read their KV once.
    const bool follows = before != nullptr && Follows(sequence, *before);
    const int listed = follows ? before->pages_size() - absent : 0;
    const int first_page =
        follows ? spans_.back().first_page : static_cast<int>(pages_.size()) - absent;
    for (int from = first, to = 0; from < end; from = to) {
      to = two_way ? NextPictureEdge(sequence, from, end) : end;
      const cluster::PictureSpan* picture = two_way ? PictureAt(sequence, from) : nullptr;
      const int sees_until = picture != nullptr ? EndOf(*picture) : 0;
      if (from == sequence.first_position() && follows && spans_.back().sees_until == sees_until) {
        spans_.back().rows += to - from;
      } else {
        spans_.push_back({row + from - first, to - from, from, first_page, sees_until});
      }
    }
    pages_.insert(pages_.end(), pages.begin() + listed, pages.end());
    row += end - first;
    longest = std::max(longest, end);
    before = &sequence;
  }
  Scratch& scratch = runner_.scratch();
  return {scratch.Send(spans_, windowed ? buffers_.window_sequences : buffers_.sequences),
          scratch.Send(pages_, windowed ? buffers_.window_pages : buffers_.pages), longest};
}

void PositionWriter::WriteSlots(const cluster::Step& step, StepPositions& positions) {
  slots_.clear();
  spans_.clear();
  int row = 0;
  for (const cluster::SequenceStep& sequence : step.sequences()) {
    spans_.push_back({row, sequence.tokens_size(), sequence.first_position(), 0});
    row += sequence.tokens_size();
    const auto from = static_cast<int32_t>(sequence.from_slot());
    slots_.push_back(
        {sequence.first_position() > 0 ? from : -1, static_cast<int32_t>(sequence.to_slot())});
  }
  positions.runs = runner_.scratch().Send(spans_, buffers_.runs);
  positions.slots = runner_.scratch().Send(slots_, buffers_.state_slots);
}

}  // namespace shoal
