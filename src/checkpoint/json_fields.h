#pragma once

#include <cstdint>
#include <filesystem>
#include <memory>
#include <nlohmann/json_fwd.hpp>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

namespace moat {

// An object in a JSON file, read with errors that name the file and the field. A null field counts as absent.
class JsonFields {
 public:
  static JsonFields read(const std::filesystem::path& file);
  static JsonFields parse(std::string_view text, std::string source);

  const std::string& source() const { return source_; }
  bool has(const std::string& key) const;
  std::vector<std::string> keys() const;

  // Without a fallback, the field must be there.
  JsonFields object(const std::string& key) const;
  std::string text(const std::string& key, const std::optional<std::string>& fallback = {}) const;
  bool flag(const std::string& key, std::optional<bool> fallback = {}) const;
  float number(const std::string& key, std::optional<float> fallback = {}) const;
  // From `least` to 2^24, which keeps products of two in range.
  int32_t count(const std::string& key, std::optional<int32_t> fallback = {}, int32_t least = 1) const;
  // A lone value counts as a list of one.
  std::vector<int64_t> naturals(const std::string& key) const;
  std::vector<std::string> texts(const std::string& key) const;

  // Throws an error that shows the field and says what it must be.
  [[noreturn]] void refuse(const std::string& key, std::string_view expected) const;

 private:
  JsonFields(std::shared_ptr<const nlohmann::json> value, std::string source, std::string prefix);
  const nlohmann::json& at(const std::string& key) const;
  std::vector<const nlohmann::json*> list(const std::string& key) const;

  std::shared_ptr<const nlohmann::json> value_;
  std::string source_;
  std::string prefix_;
};

}  // namespace moat
