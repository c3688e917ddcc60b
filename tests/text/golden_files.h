#ifndef SHOAL_TESTS_TEXT_GOLDEN_FILES_H_
#define SHOAL_TESTS_TEXT_GOLDEN_FILES_H_

#include <cstdint>
#include <string>

#include "absl/strings/str_cat.h"
#include "absl/strings/string_view.h"

namespace shoal {

inline std::string GoldenPath(absl::string_view name) {
  return absl::StrCat("tests/text/golden/", name);
}

// Public test data that is not part of the project. Tests skip what they cannot find there.
inline std::string OutsideDataPath(absl::string_view name) {
  return absl::StrCat("../shared/data/", name);
}

// 32-bit FNV-1a, as digest() in golden_files.py.
inline std::string Digest(absl::string_view text) {
  uint32_t state = 0x811c9dc5;
  for (const uint8_t byte : text) state = (state ^ byte) * 0x01000193;
  return absl::StrCat(absl::Hex(state, absl::kZeroPad8));
}

}  // namespace shoal

#endif  // SHOAL_TESTS_TEXT_GOLDEN_FILES_H_
