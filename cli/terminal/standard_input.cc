#include "cli/terminal/standard_input.h"

#include <unistd.h>

#include <utility>

#include "absl/strings/strip.h"
#include "common/file.h"
#include "common/status_macros.h"
#include "coordinator/batch/utf8_source.h"

namespace shoal {

absl::StatusOr<std::string> ReadStandardInput() {
  SHOAL_ASSIGN_OR_RETURN(std::string bytes, ReadToEnd(STDIN_FILENO, "standard input"));
  const batch::ByteSource source = batch::Utf8Source([&] { return std::exchange(bytes, ""); });
  std::string text;
  while (true) {
    SHOAL_ASSIGN_OR_RETURN(const std::string piece, source());
    if (piece.empty()) break;
    text += piece;
  }
  if (text.find('\xFF') != std::string::npos)
    return absl::InvalidArgumentError("standard input is not valid UTF-8 or UTF-16");
  return std::string(absl::StripPrefix(text, "\xEF\xBB\xBF"));
}

}  // namespace shoal
