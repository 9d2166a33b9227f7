#include "server/request_fields.h"

#include <algorithm>

#include "text/utf8.h"

namespace moat {
namespace {

constexpr size_t kMaxStopStrings = 256;
constexpr size_t kMaxStopBytes = 1024;
constexpr size_t kMaxSaltBytes = 1024;

std::string read_short_string(const JsonField& field, size_t max_bytes) {
  const std::string& text = field.string();
  require_size_at_most(field, max_bytes);
  return text;
}

}  // namespace

std::string read_model_name(Fields& body, const ServedModel& model) {
  std::string name = body.take("model").string_or_empty();
  if (name.empty()) return model.names.front();
  if (std::ranges::find(model.names, name) == model.names.end()) {
    throw ApiError(404,
                   fmt::format("The model {} is not served here; use '{}'", quoted_excerpt(name), model.names.front()),
                   "model", "model_not_found");
  }
  return name;
}

void read_sampling(Fields& body, Job& job) {
  const auto number = [&](std::string_view name, double fallback, double min, double max) {
    return static_cast<float>(body.number(name, min, max).value_or(fallback));
  };
  job.seed = body.bits64("seed");
  job.sampler = {.temperature = number("temperature", 1, 0, kMaxTemperature),
                 .top_k = body.saturated_integer("top_k", -1).value_or(0),
                 .top_p = number("top_p", 1, 0, 1),
                 .min_p = number("min_p", 0, 0, 1),
                 .repetition_penalty = number("repetition_penalty", 1, 0.01, 100),
                 .frequency_penalty = number("frequency_penalty", 0, -2, 2),
                 .presence_penalty = number("presence_penalty", 0, -2, 2)};
  if (const JsonField salt = body.take("cache_salt")) job.cache_salt = read_short_string(salt, kMaxSaltBytes);
}

std::vector<std::string> read_stop_strings(const JsonField& field) {
  std::vector<std::string> stops;
  if (!field) return stops;
  if (field.is_array()) require_size_at_most(field, kMaxStopStrings);
  for (const JsonField& one : field.is_array() ? field.items() : std::vector{field}) {
    if (!one.string().empty()) stops.push_back(read_short_string(one, kMaxStopBytes));
  }
  return stops;
}

void refuse_unless_neutral(Fields& fields, std::span<const Unsupported> unsupported) {
  for (const auto& [name, neutral_json, remedy] : unsupported) {
    if (fields.is_absent_or(name, neutral_json)) continue;
    fields.take(name).fail(neutral_json == "null" ? fmt::format("is not supported; {}", remedy)
                                                  : fmt::format("can only be {}; {}", neutral_json, remedy));
  }
}

}  // namespace moat
