#pragma once

#include <cstdint>
#include <set>
#include <string>
#include <string_view>

namespace moat {

// Limits on the schemas of one request together. A part is a subschema, or a value of an enum.
inline constexpr int64_t kMaxSchemaBytes = 1024 * 1024;
inline constexpr int32_t kMaxSchemaParts = 5000;
inline constexpr int64_t kMaxPatternClasses = 512;  // see unrolled_classes

struct SchemaBudget {
  int64_t bytes = kMaxSchemaBytes;
  int32_t parts = kMaxSchemaParts;
  int64_t pattern_classes = kMaxPatternClasses;
  std::set<std::string> patterns;  // each is paid for once
};

// Rewrites a JSON schema in the form that text/schema_options.h describes, so that every value which meets the result
// meets the original. Throws an InputError, naming the place, for a keyword that cannot be enforced.
std::string prepare_schema(std::string_view text, SchemaBudget& budget);

}  // namespace moat
