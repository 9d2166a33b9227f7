#pragma once

#include <nlohmann/json.hpp>
#include <optional>
#include <string_view>

// Lenient reading of what servers send, where anything may be absent or of another type.
namespace moat::loadgen {

// Null if absent.
inline const nlohmann::json& member(const nlohmann::json& object, std::string_view key) {
  static const nlohmann::json kNull;
  const auto found = object.find(key);
  return found == object.end() ? kNull : *found;
}

inline const nlohmann::json& first_item(const nlohmann::json& list) {
  return list.is_array() && !list.empty() ? list.front() : member(list, "");
}

inline std::string_view text_of(const nlohmann::json& value) {
  return value.is_string() ? std::string_view(value.get_ref<const std::string&>()) : std::string_view();
}

// Absent unless it is from 0 to INT32_MAX.
inline std::optional<int32_t> count_of(const nlohmann::json& value) {
  if (!value.is_number_unsigned() || value.get<uint64_t>() > INT32_MAX) return std::nullopt;
  return value.get<int32_t>();
}

}  // namespace moat::loadgen
