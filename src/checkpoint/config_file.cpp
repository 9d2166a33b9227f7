#include "checkpoint/config_file.h"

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

void expect_count(const JsonFields& fields, const std::string& key, int32_t value) {
  if (fields.count(key, value, 0) != value) fields.refuse(key, fmt::format("{} for moat to run it", value));
}

void expect_flag(const JsonFields& fields, const std::string& key, bool value) {
  if (fields.flag(key, value) != value) fields.refuse(key, fmt::format("{} for moat to run it", value));
}

void expect_text(const JsonFields& fields, const std::string& key, const std::string& value) {
  if (fields.text(key, value) != value) fields.refuse(key, fmt::format("\"{}\" for moat to run it", value));
}

float positive_number(const JsonFields& fields, const std::string& key) {
  const float value = fields.number(key);
  if (value <= 0) fields.refuse(key, "above 0");
  return value;
}

}  // namespace moat
