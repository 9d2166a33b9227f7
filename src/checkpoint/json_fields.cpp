#include "checkpoint/json_fields.h"

#include <cmath>
#include <nlohmann/json.hpp>

#include "base/error.h"
#include "checkpoint/mapped_file.h"

namespace moat {
namespace {

using nlohmann::json;

constexpr int32_t kMaxCount = 1 << 24;
constexpr size_t kMaxShownBytes = 60;

// Printing a nested value would recurse as deep as the file chooses.
std::string show(const json& value) {
  if (value.is_object()) return "an object";
  if (value.is_array() && value.size() == 1 && value[0].is_primitive()) return "[" + show(value[0]) + "]";
  if (value.is_array()) return fmt::format("a list of {}", value.size());
  return value.dump(-1, ' ', /*ensure_ascii=*/true).substr(0, kMaxShownBytes);
}

}  // namespace

JsonFields::JsonFields(std::shared_ptr<const json> value, std::string source, std::string prefix)
    : value_(std::move(value)), source_(std::move(source)), prefix_(std::move(prefix)) {}

JsonFields JsonFields::read(const std::filesystem::path& file) { return parse(MappedFile(file).text(), file.string()); }

JsonFields JsonFields::parse(std::string_view text, std::string source) {
  std::shared_ptr<const json> value;
  try {
    value = std::make_shared<const json>(json::parse(text));
  } catch (const json::parse_error& error) {
    throw InputError("{} is not valid JSON at byte {} of {}; restore or download the file again", source, error.byte,
                     text.size());
  } catch (const json::out_of_range&) {
    throw InputError("{} holds a number that is out of range; restore or download the file again", source);
  }
  require(value->is_object(), "{} must hold a JSON object, not {}", source, show(*value));
  return {std::move(value), std::move(source), ""};
}

bool JsonFields::has(const std::string& key) const {
  const auto found = value_->find(key);
  return found != value_->end() && !found->is_null();
}

std::vector<std::string> JsonFields::keys() const {
  std::vector<std::string> keys;
  for (const auto& item : value_->items()) keys.push_back(item.key());
  return keys;
}

const json& JsonFields::at(const std::string& key) const {
  require(has(key), "{} lacks the field {}{}", source_, prefix_, key);
  return value_->at(key);
}

void JsonFields::refuse(const std::string& key, std::string_view expected) const {
  throw InputError("{}: {}{} is {}, but must be {}", source_, prefix_, key, has(key) ? show(at(key)) : "absent",
                   expected);
}

JsonFields JsonFields::object(const std::string& key) const {
  if (!at(key).is_object()) refuse(key, "an object");
  return {std::shared_ptr<const json>(value_, &at(key)), source_, prefix_ + key + "."};
}

std::string JsonFields::text(const std::string& key, const std::optional<std::string>& fallback) const {
  if (fallback && !has(key)) return *fallback;
  if (!at(key).is_string()) refuse(key, "a string");
  return at(key).get<std::string>();
}

bool JsonFields::flag(const std::string& key, std::optional<bool> fallback) const {
  if (fallback && !has(key)) return *fallback;
  if (!at(key).is_boolean()) refuse(key, "true or false");
  return at(key).get<bool>();
}

float JsonFields::number(const std::string& key, std::optional<float> fallback) const {
  if (fallback && !has(key)) return *fallback;
  if (!at(key).is_number() || std::abs(at(key).get<double>()) > 1e30) refuse(key, "a number below 1e30");
  return at(key).get<float>();
}

int32_t JsonFields::count(const std::string& key, std::optional<int32_t> fallback, int32_t least) const {
  if (fallback && !has(key)) return *fallback;
  const json& value = at(key);
  if (!value.is_number_integer() || value.get<double>() < least || value.get<double>() > kMaxCount) {
    refuse(key, fmt::format("a whole number from {} to {}", least, kMaxCount));
  }
  return value.get<int32_t>();
}

std::vector<const json*> JsonFields::list(const std::string& key) const {
  if (!at(key).is_array()) return {&at(key)};
  std::vector<const json*> items;
  for (const json& item : at(key)) items.push_back(&item);
  return items;
}

std::vector<int64_t> JsonFields::naturals(const std::string& key) const {
  std::vector<int64_t> values;
  for (const json* item : list(key)) {
    if (!item->is_number_unsigned() || item->get<int64_t>() < 0) refuse(key, "whole numbers that are not negative");
    values.push_back(item->get<int64_t>());
  }
  return values;
}

std::vector<std::string> JsonFields::texts(const std::string& key) const {
  std::vector<std::string> values;
  for (const json* item : list(key)) {
    if (!item->is_string()) refuse(key, "strings");
    values.push_back(item->get<std::string>());
  }
  return values;
}

}  // namespace moat
