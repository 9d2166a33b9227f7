#include "server/fields.h"

#include <fmt/core.h>

#include <algorithm>
#include <cmath>
#include <nlohmann/json.hpp>

#include "text/call_arguments.h"
#include "text/json.h"
#include "text/utf8.h"

namespace moat {
namespace {

// Exact for every integer that an int32_t holds.
std::optional<double> as_number(const nlohmann::json& value) {
  if (value.is_number()) return value.get<double>();
  if (!value.is_binary()) return std::nullopt;
  return std::strtod(canonical_json(value).c_str(), nullptr);
}

std::optional<double> as_integer(const nlohmann::json& value) {
  const auto number = as_number(value);
  return number && *number == std::floor(*number) ? number : std::nullopt;
}

std::string describe(const nlohmann::json& value) {
  if (value.is_string()) return "the string " + quoted_excerpt(value.get_ref<const std::string&>());
  if (value.is_binary()) return "an integer of over 64 bits";
  if (value.is_structured()) return value.is_array() ? "an array" : "an object";
  return canonical_json(value);
}

}  // namespace

Fields Fields::parse(std::string_view text, std::string name) {
  auto document = std::make_shared<const nlohmann::json>(parse_json(text));
  Fields fields(JsonField(*document, std::move(name)));
  fields.document_ = std::move(document);
  fields.text_ = text;
  fields.object_.object();
  return fields;
}

std::string Fields::source_of(std::string_view name) const {
  return object_[name] ? json_member_text(text_, name) : "";
}

JsonField Fields::take(std::string_view name) {
  taken_.emplace_back(name);
  return object_[name];
}

std::optional<bool> Fields::boolean(std::string_view name) {
  const JsonField field = take(name);
  return field ? std::optional(field.boolean()) : std::nullopt;
}

std::optional<double> Fields::number(std::string_view name, double min, double max) {
  const nlohmann::json* value = take_value(name);
  if (value == nullptr) return std::nullopt;
  const auto number = as_number(*value);
  if (!number || *number < min || *number > max) expect(name, fmt::format("a number from {} to {}", min, max));
  return number;
}

std::optional<int32_t> Fields::integer(std::string_view name, int32_t min, int32_t max) {
  const nlohmann::json* value = take_value(name);
  if (value == nullptr) return std::nullopt;
  const auto number = as_integer(*value);
  if (!number || *number < min || *number > max) expect(name, fmt::format("an integer from {} to {}", min, max));
  return static_cast<int32_t>(*number);
}

std::optional<int32_t> Fields::saturated_integer(std::string_view name, int32_t min) {
  const nlohmann::json* value = take_value(name);
  if (value == nullptr) return std::nullopt;
  const auto number = as_integer(*value);
  if (!number || *number < min) expect(name, fmt::format("an integer of at least {}", min));
  return static_cast<int32_t>(std::min<double>(*number, INT32_MAX));
}

std::optional<uint64_t> Fields::bits64(std::string_view name) {
  const nlohmann::json* value = take_value(name);
  if (value == nullptr) return std::nullopt;
  if (value->is_number_integer()) return value->get<uint64_t>();
  const auto number = as_integer(*value);
  if (!number || std::abs(*number) > 0x1p53) expect(name, "an integer that fits in 64 bits");
  return static_cast<uint64_t>(static_cast<int64_t>(*number));
}

bool Fields::is_absent_or(std::string_view name, std::string_view json_text) {
  const nlohmann::json* value = take_value(name);
  return value == nullptr || *value == parse_json(json_text);
}

void Fields::refuse_rest() const {
  for (const std::string& key : object_.keys()) {
    if (std::ranges::find(taken_, key) != taken_.end()) continue;
    // Only a plain name can stand as a path.
    constexpr size_t kMaxNameBytes = 64;
    const auto is_plain = [](unsigned char letter) { return std::isalnum(letter) != 0 || letter == '_'; };
    if (key.empty() || key.size() > kMaxNameBytes || !std::ranges::all_of(key, is_plain)) {
      object_.fail(fmt::format("has the member {}, which is not supported; leave it out", quoted_excerpt(key)));
    }
    object_[key].fail("is not supported here; leave it out");
  }
}

const nlohmann::json* Fields::take_value(std::string_view name) { return take(name) ? &*json().find(name) : nullptr; }

void Fields::expect(std::string_view name, std::string_view wanted) const {
  object_[name].fail(fmt::format("must be {}, not {}", wanted, describe(*json().find(name))));
}

bool looks_like_token_ids(const JsonField& field) {
  return field.is_array() && (field.array().empty() || as_number(field.array().front()));
}

std::vector<TokenId> read_token_ids(const JsonField& field, int32_t vocab_size) {
  std::vector<TokenId> ids;
  ids.reserve(field.array().size());
  for (const nlohmann::json& item : field.array()) {
    const auto id = as_integer(item);
    if (!id || *id < 0 || *id >= vocab_size) {
      field.fail(fmt::format("must hold token ids from 0 to {}, but has {} at index {}", vocab_size - 1, describe(item),
                             ids.size()));
    }
    ids.push_back(static_cast<TokenId>(*id));
  }
  return ids;
}

void require_size_at_most(const JsonField& field, size_t limit) {
  const size_t size =
      field.is_string() ? field.string().size() : (field.is_array() ? field.array() : field.object()).size();
  if (size > limit)
    field.fail(fmt::format("has {} {}; the limit is {}", size, field.is_string() ? "bytes" : "entries", limit));
}

}  // namespace moat
