#ifndef SHOAL_COMMON_STATUS_MACROS_H_
#define SHOAL_COMMON_STATUS_MACROS_H_

#include <utility>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "absl/strings/str_cat.h"

#define SHOAL_RETURN_IF_ERROR(expression)                                                  \
  do {                                                                                     \
    if (absl::Status shoal_status = (expression); !shoal_status.ok()) return shoal_status; \
  } while (false)

#define SHOAL_CONCAT_INNER(a, b) a##b
#define SHOAL_CONCAT(a, b) SHOAL_CONCAT_INNER(a, b)

// NOLINTBEGIN(bugprone-macro-parentheses): `target` may be a declaration.
#define SHOAL_ASSIGN_OR_RETURN_INNER(result, target, ...) \
  auto result = (__VA_ARGS__);                            \
  if (!result.ok()) return std::move(result).status();    \
  target = *std::move(result)
// NOLINTEND(bugprone-macro-parentheses)

#define SHOAL_ASSIGN_OR_RETURN(target, ...) \
  SHOAL_ASSIGN_OR_RETURN_INNER(SHOAL_CONCAT(shoal_result_, __LINE__), target, __VA_ARGS__)

namespace shoal {

// Puts "context: " before an error's message.
inline absl::Status WithContext(const absl::Status& status, absl::string_view context) {
  if (status.ok()) return status;
  return {status.code(), absl::StrCat(context, ": ", status.message())};
}

}  // namespace shoal

#endif  // SHOAL_COMMON_STATUS_MACROS_H_
