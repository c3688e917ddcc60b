#ifndef SHOAL_COORDINATOR_BATCH_MULTIPART_H_
#define SHOAL_COORDINATOR_BATCH_MULTIPART_H_

#include <cstdint>
#include <functional>
#include <string>
#include <utility>

#include "absl/status/statusor.h"
#include "absl/strings/string_view.h"

namespace shoal::batch {

// Parses multipart/form-data (RFC 7578) as it arrives. Its own errors are INVALID_ARGUMENT.
class MultipartParser {
 public:
  struct Part {
    std::string name;
    std::string filename;
  };
  struct Listener {
    std::function<absl::Status(const Part&)> on_part;
    std::function<absl::Status(absl::string_view)> on_data;  // Of the latest part.
  };

  static absl::StatusOr<MultipartParser> Create(absl::string_view content_type, Listener listener);

  absl::Status Feed(absl::string_view bytes);
  // Fails if the closing boundary has not come.
  absl::Status Finish() const;

 private:
  enum class State : uint8_t { kPreamble, kHeaders, kData, kEpilogue };

  MultipartParser(const std::string& boundary, Listener listener)
      : delimiter_("\r\n--" + boundary), listener_(std::move(listener)) {}

  // Each consumes what it can of `rest`, and returns whether to go on.
  absl::StatusOr<bool> ReadData(absl::string_view& rest);
  absl::StatusOr<bool> ReadHeaders(absl::string_view& rest);

  std::string delimiter_;
  Listener listener_;
  State state_ = State::kPreamble;
  std::string pending_ = "\r\n";  // The first delimiter lacks its line break.
};

}  // namespace shoal::batch

#endif  // SHOAL_COORDINATOR_BATCH_MULTIPART_H_
