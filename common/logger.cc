#include "common/logger.h"

#include <cstdio>

#include "absl/strings/ascii.h"
#include "absl/strings/str_format.h"
#include "absl/time/clock.h"

namespace shoal {

std::string Printable(absl::string_view text) {
  std::string printable;
  for (const char c : text) {
    if (absl::ascii_iscntrl(c)) {
      absl::StrAppendFormat(&printable, "\\x%02x", c);
    } else {
      printable += c;
    }
  }
  return printable;
}

void Logger::Write(LogLevel level, absl::string_view message) const {
  const std::string line =
      absl::StrCat(absl::FormatTime("%Y-%m-%dT%H:%M:%E3SZ ", absl::Now(), absl::UTCTimeZone()),
                   LogLevelName(level), " [", Printable(process_), "] ", Printable(message), "\n");
  std::fwrite(line.data(), 1, line.size(), stderr);
}

}  // namespace shoal
