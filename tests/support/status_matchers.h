#ifndef SHOAL_TESTS_SUPPORT_STATUS_MATCHERS_H_
#define SHOAL_TESTS_SUPPORT_STATUS_MATCHERS_H_

#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <string>
#include <utility>

#include "common/status_macros.h"

namespace shoal {

inline const absl::Status& StatusOf(const absl::Status& status) { return status; }
template <typename T>
const absl::Status& StatusOf(const absl::StatusOr<T>& result) {
  return result.status();
}

// Matches a Status or StatusOr that is an error with `text` in its message.
MATCHER_P(FailsWith, text, "") {
  const absl::Status& status = StatusOf(arg);
  *result_listener << status;
  return !status.ok() && std::string(status.message()).find(text) != std::string::npos;
}

}  // namespace shoal

#define ASSERT_OK(...) ASSERT_EQ(::shoal::StatusOf(__VA_ARGS__), absl::OkStatus())
#define EXPECT_OK(...) EXPECT_EQ(::shoal::StatusOf(__VA_ARGS__), absl::OkStatus())

// NOLINTBEGIN(bugprone-macro-parentheses): `target` may be a declaration.
#define ASSERT_OK_AND_ASSIGN(target, ...)               \
  auto SHOAL_CONCAT(result_, __LINE__) = (__VA_ARGS__); \
  ASSERT_OK(SHOAL_CONCAT(result_, __LINE__));           \
  target = *std::move(SHOAL_CONCAT(result_, __LINE__))
// NOLINTEND(bugprone-macro-parentheses)

#endif  // SHOAL_TESTS_SUPPORT_STATUS_MATCHERS_H_
