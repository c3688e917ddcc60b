#include "coordinator/batch/line_reader.h"

#include <iconv.h>

#include <algorithm>
#include <cerrno>
#include <utility>

#include "common/status_macros.h"

namespace shoal::batch {

absl::StatusOr<std::optional<Line>> LineReader::Next() {
  while (position_ < text_.size() || !ended_) {
    if (position_ == text_.size()) {
      SHOAL_RETURN_IF_ERROR(Refill());
    } else if (std::exchange(after_cr_, false) && text_[position_] == '\n') {
      ++position_;
    } else {
      const auto start = text_.begin() + position_;
      const auto end =
          std::find_if(start, text_.end(), [](char c) { return c == '\n' || c == '\r'; });
      const size_t length = end - start;
      const size_t room = max_line_bytes_ - line_.text.size();
      line_.cut |= length > room;
      line_.text.append(text_, position_, std::min(length, room));
      position_ += length;
      if (end == text_.end()) continue;
      after_cr_ = text_[position_++] == '\r';
      if (std::optional<Line> line = EndLine()) return line;
    }
  }
  return EndLine();
}

std::optional<Line> LineReader::EndLine() {
  Line line = std::exchange(line_, {.number = line_.number + 1});
  // On any line, since files get concatenated.
  if (line.text.starts_with("\xEF\xBB\xBF")) line.text.erase(0, 3);
  if (!line.cut && line.text.find_first_not_of(" \t") == std::string::npos) return std::nullopt;
  return line;
}

absl::Status LineReader::Refill() {
  SHOAL_ASSIGN_OR_RETURN(const std::string piece, source_());
  raw_ += piece;
  if (!started_) {
    if (raw_.size() < 2 && !piece.empty()) return absl::OkStatus();
    if (raw_.starts_with("\xFF\xFE") || raw_.starts_with("\xFE\xFF")) {
      iconv_t converter = iconv_open("UTF-8", raw_[0] == '\xFF' ? "UTF-16LE" : "UTF-16BE");
      if (reinterpret_cast<intptr_t>(converter) == -1) {
        return absl::UnimplementedError("this host's C library cannot read UTF-16 input");
      }
      utf16_.reset(converter, iconv_close);
    }
    started_ = true;
  }
  ended_ = piece.empty();
  position_ = 0;
  if (utf16_) {
    DecodeUtf16();
  } else {
    text_ = std::exchange(raw_, "");
  }
  return absl::OkStatus();
}

void LineReader::DecodeUtf16() {
  text_.resize(2 * raw_.size());
  char* from = raw_.data();
  char* to = text_.data();
  size_t unread = raw_.size();
  size_t room = text_.size();
  while (unread > 0 && iconv(utf16_.get(), &from, &unread, &to, &room) == static_cast<size_t>(-1)) {
    if (errno == EINVAL && !ended_) break;  // The rest of the character is in the next piece.
    const size_t damaged = std::min<size_t>(2, unread);
    from += damaged;
    unread -= damaged;
    *to++ = '\xFF';
    --room;
  }
  text_.resize(text_.size() - room);
  raw_.erase(0, raw_.size() - unread);
}

}  // namespace shoal::batch
