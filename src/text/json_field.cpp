#include "text/json_field.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <nlohmann/json.hpp>

#include "base/error.h"
#include "text/utf8.h"

namespace moat {

using nlohmann::json;

JsonField::operator bool() const { return value_ != nullptr && !value_->is_null(); }

bool JsonField::is_string() const { return *this && value_->is_string(); }

bool JsonField::is_array() const { return *this && value_->is_array(); }

JsonField JsonField::operator[](std::string_view key) const {
  const json* member = nullptr;
  if (*this) {
    if (const auto found = object().find(key); found != object().end()) member = &*found;
  }
  return {member, is_root_ ? std::string(key) : fmt::format("{}.{}", path_, key)};
}

std::vector<JsonField> JsonField::items() const {
  std::vector<JsonField> fields;
  if (!*this) return fields;
  for (const json& item : array()) fields.push_back({&item, fmt::format("{}[{}]", path_, fields.size())});
  return fields;
}

std::vector<std::string> JsonField::keys() const {
  std::vector<std::string> names;
  if (!*this) return names;
  for (const auto& [name, value] : object().get_ref<const json::object_t&>()) {
    if (!value.is_null()) names.push_back(name);
  }
  return names;
}

const json& JsonField::object() const { return checked(*this && value_->is_object(), "an object"); }

const json& JsonField::array() const { return checked(is_array(), "an array"); }

const std::string& JsonField::string() const { return checked(is_string(), "a string").get_ref<const std::string&>(); }

bool JsonField::boolean() const { return checked(*this && value_->is_boolean(), "true or false").get<bool>(); }

int64_t JsonField::whole_number(int64_t most) const {
  const auto number = checked(*this && value_->is_number_integer(), "an integer").get<int64_t>();
  if (number < 0 || number > most) fail(fmt::format("must be from 0 to {}", most));
  return number;
}

void JsonField::require_equal(std::string_view wanted) const {
  if (string() != wanted) fail_choice({wanted});
}

void JsonField::allow_only(std::initializer_list<std::string_view> allowed_keys) const {
  for (const std::string& key : keys()) {
    if (std::ranges::find(allowed_keys, key) != allowed_keys.end()) continue;
    fail(fmt::format("does not support {}; it takes {}", quoted_excerpt(key), fmt::join(allowed_keys, ", ")));
  }
}

void JsonField::fail(std::string_view complaint) const { throw InputError("{} {}", path_, complaint); }

const json& JsonField::checked(bool has_type, std::string_view type) const {
  if (!*this) fail(fmt::format("is required, as {}", type));
  if (!has_type) fail(fmt::format("must be {}", type));
  return *value_;
}

void JsonField::fail_choice(const std::vector<std::string_view>& names) const {
  fail(fmt::format("must be {}'{}', not {}", names.size() > 1 ? "one of " : "", fmt::join(names, "', '"),
                   quoted_excerpt(string())));
}

}  // namespace moat
