#ifndef SHOAL_COORDINATOR_BATCH_LINE_READER_H_
#define SHOAL_COORDINATOR_BATCH_LINE_READER_H_

#include <cstddef>
#include <cstdint>
#include <memory>
#include <optional>
#include <string>

#include "coordinator/batch/byte_source.h"

namespace shoal::batch {

struct Line {
  int64_t number = 0;  // From 1, as an editor counts.
  std::string text;
  bool cut = false;  // It was too long, and `text` is its start.
};

// Splits a stream at LF, CRLF or CR, and skips blank lines. The stream is UTF-8, or UTF-16 with a
// byte order mark; a damaged character comes out as invalid UTF-8.
class LineReader {
 public:
  LineReader(ByteSource source, size_t max_line_bytes)
      : source_(std::move(source)), max_line_bytes_(max_line_bytes) {}

  // Nothing at the end. After an error it may be asked again.
  absl::StatusOr<std::optional<Line>> Next();

 private:
  absl::Status Refill();
  void DecodeUtf16();
  std::optional<Line> EndLine();

  ByteSource source_;
  size_t max_line_bytes_;
  bool started_ = false;
  bool ended_ = false;
  std::shared_ptr<void> utf16_;  // An iconv_t.
  std::string raw_;              // Not yet decoded.
  std::string text_;
  size_t position_ = 0;  // In `text_`.
  bool after_cr_ = false;
  Line line_ = {.number = 1};
};

}  // namespace shoal::batch

#endif  // SHOAL_COORDINATOR_BATCH_LINE_READER_H_
