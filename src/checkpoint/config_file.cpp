#include "checkpoint/config_file.h"

#include <algorithm>

#include "base/error.h"

namespace moat {

JsonFields read_config_file(const std::filesystem::path& folder) {
  std::error_code unreadable;
  require(std::filesystem::is_directory(folder, unreadable),
          "there is no model folder at {}; give the path of a folder that holds config.json", folder.string());
  require(std::filesystem::exists(folder / "config.json", unreadable),
          "{} has no config.json; give the folder that holds the model's own files", folder.string());
  return JsonFields::read(folder / "config.json");
}

std::string architecture_of(const JsonFields& config) {
  const auto names = config.has("architectures") ? config.texts("architectures") : std::vector<std::string>{};
  return names.empty() ? config.text("model_type", "(none)") : names.front();
}

void expect_absent(const JsonFields& fields, const std::string& key) {
  if (fields.has(key)) fields.refuse(key, "absent for moat to run it");
}

void expect_count(const JsonFields& fields, const std::string& key, int32_t value) {
  if (fields.count(key, value, 0) != value) fields.refuse(key, fmt::format("{} for moat to run it", value));
}

void expect_flag(const JsonFields& fields, const std::string& key, bool value) {
  if (fields.flag(key, value) != value) fields.refuse(key, fmt::format("{} for moat to run it", value));
}

void expect_text(const JsonFields& fields, const std::string& key, const std::string& value) {
  if (fields.text(key, value) != value) fields.refuse(key, fmt::format("\"{}\" for moat to run it", value));
}

float positive_number(const JsonFields& fields, const std::string& key, std::optional<float> fallback) {
  const float value = fields.number(key, fallback);
  if (value <= 0) fields.refuse(key, "above 0");
  return value;
}

int32_t read_layer_count(const JsonFields& fields) {
  constexpr int32_t kMaxLayers = 4096;
  const int32_t count = fields.count("num_hidden_layers");
  if (count > kMaxLayers) fields.refuse("num_hidden_layers", fmt::format("at most {}", kMaxLayers));
  return count;
}

std::vector<TokenId> read_eos_tokens(const std::filesystem::path& folder, std::vector<JsonFields> sources,
                                     int32_t vocab_size) {
  const std::filesystem::path generation = folder / "generation_config.json";
  if (std::filesystem::exists(generation)) sources.push_back(JsonFields::read(generation));
  std::vector<TokenId> tokens;
  for (const JsonFields& fields : sources) {
    if (!fields.has("eos_token_id")) continue;
    for (const int64_t id : fields.naturals("eos_token_id")) {
      if (id >= vocab_size) fields.refuse("eos_token_id", "within the vocabulary");
      if (std::ranges::count(tokens, id) == 0) tokens.push_back(static_cast<TokenId>(id));
    }
  }
  return tokens;
}

}  // namespace moat
