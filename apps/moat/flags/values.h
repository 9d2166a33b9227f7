#pragma once

#include <initializer_list>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "base/types.h"

namespace moat {

// The text given for a flag. Reading it as what it is not throws an InputError that names the flag.
class FlagValue {
 public:
  FlagValue(std::string flag, std::string text) : flag_(std::move(flag)), text_(std::move(text)) {}

  const std::string& text() const { return text_; }
  int64_t integer(int64_t min, int64_t max) const;
  // A positive integer. As in vLLM, k and m multiply by powers of 1000, and K and M by powers of 1024.
  int64_t count(int64_t max) const;
  int32_t count() const { return static_cast<int32_t>(count(INT32_MAX)); }
  // A size with its unit, as in 2MiB, 1.5TiB or 40GB. Only 0 needs none.
  int64_t bytes() const;
  double number(double min, double max) const;
  bool boolean() const;
  std::vector<FlagValue> split_at_commas() const;

  // Case does not matter.
  template <typename T>
  T one_of(std::initializer_list<std::pair<std::string_view, T>> choices) const {
    std::string names;
    for (const auto& [name, meaning] : choices) {
      if (is(name)) return meaning;
      names.append(names.empty() ? "" : ", ").append(name);
    }
    expect("one of " + names);
  }
  bool is(std::string_view word) const;

  [[noreturn]] void expect(std::string_view wanted) const;

 private:
  std::string flag_;
  std::string text_;
};

}  // namespace moat
