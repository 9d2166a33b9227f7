#include "text/schema_options.h"

#include <nlohmann/json.hpp>
#include <set>

namespace moat {
namespace {

using Json = nlohmann::ordered_json;

const Json& any_value() {
  static const Json schema = Json::parse(R"({"anyOf": [
      {"type": "string"}, {"type": "number"}, {"type": "boolean"}, {"type": "null"}, {"type": "array", "items": {}},
      {"type": "object", "properties": {}, "required": [], "additionalProperties": {}}]})");
  return schema;
}

std::string name_in(const Json& reference) {
  const auto& uri = reference.get_ref<const std::string&>();
  return uri.substr(uri.rfind('/') + 1);
}

// Adds the definitions that `value` refers to, directly or not.
void add_definitions(const Json& value, const Json& all, Json& used) {
  if (!value.is_structured()) return;
  if (const auto reference = value.find("$ref"); reference != value.end() && reference->is_string()) {
    const std::string name = name_in(*reference);
    if (!all.contains(name) || used.contains(name)) return;
    used[name] = all[name];
    return add_definitions(all[name], all, used);
  }
  for (const Json& part : value) add_definitions(part, all, used);
}

}  // namespace

std::vector<const Json*> schema_options(const Json& schema, const Json& root) {
  std::vector<const Json*> options;
  std::set<const Json*> seen;
  for (std::vector<const Json*> pending = {&schema}; !pending.empty();) {
    const Json& next = *pending.back();
    pending.pop_back();
    if (!seen.insert(&next).second) continue;
    if (next.contains("type")) {
      options.push_back(&next);
    } else if (next.contains("$ref")) {
      pending.push_back(&root["$defs"][name_in(next["$ref"])]);
    } else if (next.contains("anyOf")) {
      for (const Json& option : next["anyOf"]) pending.push_back(&option);
    } else {
      pending.push_back(&any_value());
    }
  }
  return options;
}

std::string_view value_type_of(const Json& option) {
  const std::string_view type = option["type"].get_ref<const std::string&>();
  return type == "integer" ? "number" : type;
}

std::string detach_schema(const Json& schema, const Json& root) {
  Json detached = schema;
  Json used = Json::object();
  if (root.contains("$defs")) add_definitions(schema, root["$defs"], used);
  if (!used.empty()) detached["$defs"] = std::move(used);
  return detached.dump();
}

}  // namespace moat
