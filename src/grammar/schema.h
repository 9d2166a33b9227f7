#pragma once

#include <cstdint>
#include <set>
#include <string>
#include <string_view>
#include <utility>

namespace moat {

// Limits on the schemas of one request together. A part is a subschema, or a value of an enum.
inline constexpr int64_t kMaxSchemaBytes = 1024 * 1024;
inline constexpr int32_t kMaxSchemaParts = 5000;
inline constexpr int64_t kMaxPatternClasses = 512;  // see unrolled_classes
// Each of these can take tens of milliseconds to compile.
inline constexpr int32_t kMaxReferredSchemas = 256;
inline constexpr size_t kMaxLengthRanges = 128;

struct SchemaBudget {
  int64_t bytes = kMaxSchemaBytes;
  int32_t parts = kMaxSchemaParts;
  int64_t pattern_classes = kMaxPatternClasses;
  int32_t referred = kMaxReferredSchemas;
  // Each is paid for once.
  std::set<std::string> patterns;
  std::set<std::pair<int64_t, int64_t>> length_ranges;
};

// Rewrites a JSON schema in the form that text/schema_options.h describes, so that every value which meets the result
// meets the original. Throws an InputError, naming the place, for a keyword that cannot be enforced.
std::string prepare_schema(std::string_view text, SchemaBudget& budget);

}  // namespace moat
