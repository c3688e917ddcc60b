#ifndef SHOAL_COMMON_SIZE_H_
#define SHOAL_COMMON_SIZE_H_

#include <cstdint>
#include <string>

#include "absl/status/statusor.h"

namespace shoal {

// Reads a size as people type it. `24G` and `24GiB` are powers of 1024, `24GB` of 1000.
absl::StatusOr<uint64_t> ParseSize(const std::string& text);

// Such as "549 MiB" or "23.5 GiB".
std::string FormatSize(uint64_t bytes);

}  // namespace shoal

#endif  // SHOAL_COMMON_SIZE_H_
