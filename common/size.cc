#include "common/size.h"

#include <array>
#include <cmath>

#include "absl/strings/ascii.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_format.h"

namespace shoal {
namespace {

// Zero for an unknown unit.
double UnitBytes(const std::string& unit) {
  if (unit.empty() || unit == "b") return 1;
  const size_t prefix = std::string("kmgt").find(unit[0]);
  if (prefix == std::string::npos) return 0;
  const std::string rest = unit.substr(1);
  const double base = rest == "b" ? 1000 : rest.empty() || rest == "i" || rest == "ib" ? 1024 : 0;
  return std::pow(base, prefix + 1);
}

}  // namespace

absl::StatusOr<uint64_t> ParseSize(const std::string& text) {
  const std::string clean = absl::AsciiStrToLower(absl::StripAsciiWhitespace(text));
  const size_t split = std::min(clean.find_first_not_of("0123456789."), clean.size());
  const double unit = UnitBytes(std::string(absl::StripAsciiWhitespace(clean.substr(split))));
  double number = 0;
  if (unit == 0 || !absl::SimpleAtod(clean.substr(0, split), &number) || number * unit > 0x1p62) {
    return absl::InvalidArgumentError(
        absl::StrFormat("'%s' is not a size; write it like 24G, 23.5GiB or 512MiB", text));
  }
  return static_cast<uint64_t>(std::llround(number * unit));
}

std::string FormatSize(uint64_t bytes) {
  constexpr std::array kUnits = {"B", "KiB", "MiB", "GiB", "TiB"};
  double value = static_cast<double>(bytes);
  size_t unit = 0;
  for (; value >= 1024 && unit + 1 < kUnits.size(); ++unit) value /= 1024;
  return absl::StrFormat("%.*f %s", unit == 0 || value >= 100 ? 0 : 1, value, kUnits[unit]);
}

}  // namespace shoal
