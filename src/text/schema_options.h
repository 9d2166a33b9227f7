#pragma once

#include <nlohmann/json_fwd.hpp>
#include <string>
#include <string_view>
#include <vector>

// A prepared schema (grammar/schema.h) is made of these alone, with "$defs" at its root:
//   {}    {"$ref": "#/$defs/NAME"}    {"anyOf": [...]}    {"type": ONE, "enum": [...]}    {"type": ONE, ...}
// A string may have a "pattern" or lengths. An object always has "additionalProperties", "required" and "properties",
// which lists the required ones first.
namespace moat {

// The typed schemas of which a value must meet one. They point into `root`, or at constants.
std::vector<const nlohmann::ordered_json*> schema_options(const nlohmann::ordered_json& schema,
                                                          const nlohmann::ordered_json& root);

// With integers counted as numbers.
std::string_view value_type_of(const nlohmann::ordered_json& option);

// The text of a part of `root`, as a schema of its own.
std::string detach_schema(const nlohmann::ordered_json& schema, const nlohmann::ordered_json& root);

}  // namespace moat
