#pragma once

#include <cstdint>
#include <initializer_list>
#include <nlohmann/json_fwd.hpp>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

namespace moat {

// A place in a user's JSON, which knows its path. A value of the wrong type, or a missing one that is read, throws an
// InputError that starts with the path. Null counts as missing.
class JsonField {
 public:
  // `root` must outlive the fields. Its members' paths are their keys.
  JsonField(const nlohmann::json& root, std::string name) : value_(&root), path_(std::move(name)), is_root_(true) {}

  explicit operator bool() const;
  bool is_string() const;
  bool is_array() const;

  // The members of a missing field are missing.
  JsonField operator[](std::string_view key) const;
  // Empty if missing.
  std::vector<JsonField> items() const;
  std::vector<std::string> keys() const;

  const nlohmann::json& object() const;
  const nlohmann::json& array() const;
  const std::string& string() const;
  std::string string_or_empty() const { return *this ? string() : ""; }
  bool boolean() const;
  bool boolean_or(bool absent) const { return *this ? boolean() : absent; }
  // From 0 to `most`.
  int64_t whole_number(int64_t most) const;

  // The meaning of a string that must be one of `choices`.
  template <typename T>
  T one_of(std::initializer_list<std::pair<std::string_view, T>> choices) const {
    std::vector<std::string_view> names;
    for (const auto& [name, meaning] : choices) {
      if (name == string()) return meaning;
      names.push_back(name);
    }
    fail_choice(names);
  }

  void require_equal(std::string_view wanted) const;
  void allow_only(std::initializer_list<std::string_view> allowed_keys) const;

  // `complaint` completes a sentence that starts with the path.
  [[noreturn]] void fail(std::string_view complaint) const;

 private:
  JsonField(const nlohmann::json* value, std::string path) : value_(value), path_(std::move(path)) {}

  const nlohmann::json& checked(bool has_type, std::string_view type) const;
  [[noreturn]] void fail_choice(const std::vector<std::string_view>& names) const;

  const nlohmann::json* value_;
  std::string path_;
  bool is_root_ = false;
};

}  // namespace moat
