#include "coordinator/batch/multipart.h"

#include <algorithm>
#include <map>

#include "absl/strings/ascii.h"
#include "absl/strings/match.h"
#include "absl/strings/str_split.h"
#include "absl/strings/strip.h"
#include "common/status_macros.h"

namespace shoal::batch {
namespace {

constexpr size_t kMaxHeaderBytes = 8 << 10;
constexpr size_t kMaxBoundaryBytes = 200;

// Those of a header such as `form-data; name="file"`, by lower-case name.
std::map<std::string, std::string> Parameters(absl::string_view header) {
  std::map<std::string, std::string> parameters;
  for (size_t next = header.find(';'); next != absl::string_view::npos; next = header.find(';')) {
    header.remove_prefix(next + 1);
    const size_t equals = header.find_first_of("=;");
    if (equals == absl::string_view::npos || header[equals] == ';') continue;
    std::string& value =
        parameters[absl::AsciiStrToLower(absl::StripAsciiWhitespace(header.substr(0, equals)))];
    header = absl::StripLeadingAsciiWhitespace(header.substr(equals + 1));
    if (!absl::ConsumePrefix(&header, "\"")) {
      value = std::string(absl::StripAsciiWhitespace(header.substr(0, header.find(';'))));
      continue;
    }
    for (; !header.empty() && header[0] != '"'; header.remove_prefix(1)) {
      // Any other backslash is part of a Windows path.
      if (absl::StartsWith(header, "\\\"") || absl::StartsWith(header, "\\\\")) {
        header.remove_prefix(1);
      }
      value += header[0];
    }
  }
  return parameters;
}

}  // namespace

absl::StatusOr<MultipartParser> MultipartParser::Create(absl::string_view content_type,
                                                        Listener listener) {
  const std::string boundary = Parameters(content_type)["boundary"];
  if (!absl::StartsWithIgnoreCase(content_type, "multipart/form-data") || boundary.empty() ||
      boundary.size() > kMaxBoundaryBytes) {
    return absl::InvalidArgumentError("an upload must be multipart/form-data, with a boundary");
  }
  return MultipartParser(boundary, std::move(listener));
}

absl::Status MultipartParser::Feed(absl::string_view bytes) {
  absl::StrAppend(&pending_, bytes);
  absl::string_view rest = pending_;
  for (bool more = true; more && state_ != State::kEpilogue;) {
    SHOAL_ASSIGN_OR_RETURN(more, state_ == State::kHeaders ? ReadHeaders(rest) : ReadData(rest));
  }
  pending_ = state_ == State::kEpilogue ? "" : std::string(rest);
  return absl::OkStatus();
}

absl::Status MultipartParser::Finish() const {
  return state_ == State::kEpilogue
             ? absl::OkStatus()
             : absl::InvalidArgumentError("the upload ends before its closing boundary");
}

absl::StatusOr<bool> MultipartParser::ReadData(absl::string_view& rest) {
  const size_t found = rest.find(delimiter_);
  // The end may be the start of a delimiter.
  const size_t length = std::min(found, rest.size() - std::min(rest.size(), delimiter_.size()));
  if (state_ == State::kData && length > 0) {
    SHOAL_RETURN_IF_ERROR(listener_.on_data(rest.substr(0, length)));
  }
  rest.remove_prefix(length);
  if (!absl::ConsumePrefix(&rest, delimiter_)) return false;
  state_ = State::kHeaders;
  return true;
}

absl::StatusOr<bool> MultipartParser::ReadHeaders(absl::string_view& rest) {
  if (absl::StartsWith(rest, "--")) {
    state_ = State::kEpilogue;
    return false;
  }
  const size_t end = rest.find("\r\n\r\n");
  if (std::min(end, rest.size()) > kMaxHeaderBytes) {
    return absl::InvalidArgumentError("a part of the upload has overlong headers");
  }
  if (end == absl::string_view::npos) return false;
  Part part;
  for (const absl::string_view header : absl::StrSplit(rest.substr(0, end), "\r\n")) {
    if (!absl::StartsWithIgnoreCase(header, "content-disposition:")) continue;
    std::map<std::string, std::string> parameters = Parameters(header);
    part = {parameters["name"], parameters["filename"]};
  }
  if (part.name.empty()) return absl::InvalidArgumentError("a part of the upload has no name");
  rest.remove_prefix(end + 4);
  state_ = State::kData;
  SHOAL_RETURN_IF_ERROR(listener_.on_part(part));
  return true;
}

}  // namespace shoal::batch
