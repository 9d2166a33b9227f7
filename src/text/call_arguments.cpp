#include "text/call_arguments.h"

#include <algorithm>
#include <cstdint>

#include "text/json.h"

namespace moat {
namespace {

constexpr std::string_view kJsonSpace = " \t\r\n";

void skip_space(std::string_view& text) {
  text.remove_prefix(std::min(text.find_first_not_of(kJsonSpace), text.size()));
}

bool skip(std::string_view& text, char wanted) {
  skip_space(text);
  if (!text.starts_with(wanted)) return false;
  text.remove_prefix(1);
  return true;
}

struct Value {
  std::string_view source;
  std::string strict;  // the same, with control characters in strings escaped
};

// Finds where a value ends, and leaves checking it to the JSON parser.
Value take_value(std::string_view& text) {
  skip_space(text);
  Value value;
  size_t size = 0;
  int64_t depth = 0;
  bool in_string = false;
  bool after_backslash = false;
  for (; size < text.size(); ++size) {
    const char c = text[size];
    if (in_string) {
      if (static_cast<uint8_t>(c) < 0x20 && !after_backslash) {
        append_json_escaped({&c, 1}, value.strict);
        continue;
      }
      in_string = after_backslash || c != '"';
      after_backslash = !after_backslash && c == '\\';
    } else {
      if (depth == 0 && (c == ',' || c == ':' || c == '}' || kJsonSpace.find(c) != std::string_view::npos)) break;
      if (c == '{' || c == '[') ++depth;
      if (c == '}' || c == ']') --depth;
      in_string = c == '"';
    }
    value.strict += c;
  }
  value.source = text.substr(0, size);
  text.remove_prefix(size);
  return value;
}

std::string_view type_of(char first) {
  switch (first) {
    case '"':
      return "string";
    case '{':
      return "object";
    case '[':
      return "array";
    case 't':
    case 'f':
      return "boolean";
    case 'n':
      return "null";
    default:
      return "number";
  }
}

}  // namespace

std::optional<std::vector<CallArgument>> split_call_arguments(std::string_view text) {
  std::vector<CallArgument> arguments;
  if (!skip(text, '{')) return std::nullopt;
  if (skip(text, '}')) return arguments;
  do {
    std::optional<std::string> key = unquote_json(take_value(text).strict);
    if (!key || !skip(text, ':')) return std::nullopt;
    const Value value = take_value(text);
    if (!is_valid_json(value.strict)) return std::nullopt;
    arguments.push_back({.key = std::move(*key),
                         .type = type_of(value.source[0]),
                         .value = unquote_json(value.strict).value_or(std::string(value.source))});
  } while (skip(text, ','));
  if (!skip(text, '}')) return std::nullopt;
  return arguments;
}

std::string json_member_text(std::string_view text, std::string_view key) {
  std::string found;
  for (CallArgument& member : split_call_arguments(text).value_or(std::vector<CallArgument>())) {
    if (member.key == key) found = std::move(member.value);
  }
  return found;
}

std::vector<std::string_view> split_json_array(std::string_view text) {
  std::vector<std::string_view> items;
  if (!skip(text, '[') || skip(text, ']')) return items;
  text = text.substr(0, text.rfind(']'));
  do {
    items.push_back(take_value(text).source);
  } while (skip(text, ','));
  return items;
}

}  // namespace moat
