#pragma once

#include <optional>
#include <string>

#include "text/jinja/budget.h"

namespace moat::jinja {

// As Python's str(). Only a string keeps its sources.
void print(const Value& value, TextBuilder& out);
Value to_string(const Value& value, Budget& budget);

// The options of Python's json.dumps.
struct JsonStyle {
  bool escapes_non_ascii = false;
  bool sorts_keys = false;
  std::optional<std::string> indent;
  std::string after_item = ", ";
  std::string after_key = ": ";
};

void print_json(const Value& value, const JsonStyle& style, TextBuilder& out);

}  // namespace moat::jinja
