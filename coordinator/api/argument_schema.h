#ifndef SHOAL_COORDINATOR_API_ARGUMENT_SCHEMA_H_
#define SHOAL_COORDINATOR_API_ARGUMENT_SCHEMA_H_

#include <functional>

#include "absl/status/statusor.h"
#include "absl/strings/string_view.h"

namespace shoal {

// Whether a call's arguments, as JSON, fit a schema. Its work is bounded: what would take more does
// not fit. Thread-safe.
using ArgumentCheck = std::function<bool(absl::string_view arguments)>;

// Reads the part of JSON Schema that strict tools use. Any other keyword is an error.
absl::StatusOr<ArgumentCheck> ReadArgumentSchema(absl::string_view json);

}  // namespace shoal

#endif  // SHOAL_COORDINATOR_API_ARGUMENT_SCHEMA_H_
