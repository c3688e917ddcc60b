#include "coordinator/api/argument_schema.h"

#include <gtest/gtest.h>

#include <string>
#include <vector>

namespace shoal {
namespace {

TEST(ArgumentSchema, ChecksEachKeyword) {
  struct Case {
    std::string schema;
    std::vector<std::string> fit;
    std::vector<std::string> unfit;
  };
  for (const auto& [schema, fit, unfit] : std::vector<Case>{
           {R"({"type": "integer"})", {"1", "-2.0"}, {"1.5", "true", "\"1\""}},
           {R"({"type": ["string", "null"], "format": "date"})", {"null", "\"\""}, {"0", "[]"}},
           {R"({"enum": ["a", 1, [2]]})", {"\"a\"", "1.0", "[2]"}, {"\"b\"", "[]"}},
           {R"({"anyOf": [{"const": 1}, {"type": "boolean"}]})", {"1", "false"}, {"2"}},
           {R"({"minimum": 1, "exclusiveMaximum": 2})", {"1", "1.9", "null"}, {"0", "2"}},
           {R"({"exclusiveMinimum": 1, "maximum": 2})", {"2"}, {"1", "3"}},
           {R"({"minLength": 1, "maxLength": 1})", {"\"é\"", "[]"}, {"\"\"", "\"ab\""}},
           {R"({"items": {"type": "number"}, "minItems": 1, "maxItems": 2})",
            {"[1, 2.5]", "{}"},
            {"[]", "[1, 2, 3]", "[null]"}},
           {R"({"properties": {"pattern": {"type": "object"}}, "required": ["pattern"],
                "additionalProperties": false})",
            {R"({"pattern": {"b": 1}})"},
            {"{}", R"({"pattern": 1})", R"({"pattern": {}, "b": 1})"}},
           {R"({"$ref": "#/$defs/a", "$defs": {"a": {"type": "array", "items": {"$ref": "#"}}}})",
            {"[[], [[]]]"},
            {"[[1]]", std::string(100000, '[') + std::string(100000, ']')}},
           {R"({"anyOf": [{"$ref": "#"}, {"$ref": "#"}]})", {}, {"1"}}}) {
    const absl::StatusOr<ArgumentCheck> check = ReadArgumentSchema(schema);
    ASSERT_TRUE(check.ok()) << check.status();
    for (const std::string& json : fit) EXPECT_TRUE((*check)(json)) << schema << json;
    for (const std::string& json : unfit) EXPECT_FALSE((*check)(json)) << schema << json;
  }
}

TEST(ArgumentSchema, RefusesWhatItCannotCheck) {
  for (const std::string& schema : std::vector<std::string>{
           "[]", "{", R"({"items": {"pattern": "a"}})", R"({"items": [{}]})", R"({"type": 1})",
           R"({"type": [null]})", R"({"required": "a"})", R"({"minimum": "1"})", R"({"$ref": 1})",
           R"({"$ref": "#/$defs/a"})", R"({"$ref": "#/$defs/a", "$defs": {"a": 1}})",
           R"({"properties": []})", R"({"anyOf": {}})", R"({"enum": 1})",
           R"({"const": )" + std::string(99, '[') + std::string(99, ']') + "}"}) {
    EXPECT_TRUE(absl::IsInvalidArgument(ReadArgumentSchema(schema).status())) << schema;
  }
}

}  // namespace
}  // namespace shoal
