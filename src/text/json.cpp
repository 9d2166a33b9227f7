#include "text/json.h"

#include <nlohmann/json.hpp>
#include <vector>

#include "base/error.h"

namespace moat {
namespace {

using nlohmann::json;

// The library's own builder has no depth limit, and rounds long integers to doubles.
class Builder {
 public:
  explicit Builder(json& root) : next_(&root) {}

  bool null() { return add(nullptr); }
  bool boolean(bool value) { return add(value); }
  bool number_integer(json::number_integer_t value) { return add(value); }
  bool number_unsigned(json::number_unsigned_t value) { return add(value); }
  bool string(std::string& value) { return add(std::move(value)); }
  bool binary(json::binary_t& value) { return add(std::move(value)); }
  bool start_object(size_t /*size*/) { return open(json::object()); }
  bool start_array(size_t /*size*/) { return open(json::array()); }
  bool end_object() { return close(); }
  bool end_array() { return close(); }

  bool number_float(double value, const std::string& source) {
    const bool is_integer = source.find_first_not_of("-0123456789") == std::string::npos;
    return add(is_integer ? json::binary({source.begin(), source.end()}) : json(value));
  }

  bool key(std::string& name) {
    next_ = &(*open_.back())[std::move(name)];
    return true;
  }

  static bool parse_error(size_t position, const std::string& /*token*/, const json::exception& error) {
    // The library's message goes on to quote the input, which may be huge and need not be UTF-8.
    std::string_view cause = error.what();
    const size_t start = cause.find(" - ");
    cause = start == std::string_view::npos ? "a number is too large" : cause.substr(start + 3);
    throw InputError("malformed JSON at byte {}: {}", position, cause.substr(0, cause.find("; last read")));
  }

 private:
  bool add(json value) {
    if (!open_.empty() && open_.back()->is_array()) next_ = &open_.back()->emplace_back();
    *next_ = std::move(value);
    return true;
  }

  bool open(json container) {
    require(std::ssize(open_) < kMaxJsonDepth, "JSON may be nested at most {} levels deep", kMaxJsonDepth);
    add(std::move(container));
    open_.push_back(next_);
    return true;
  }

  bool close() {
    open_.pop_back();
    return true;
  }

  json* next_;  // where the next value goes, unless an array is open
  std::vector<json*> open_;
};

void append_quoted(std::string_view text, std::string& out) {
  out += '"';
  append_json_escaped(text, out);
  out += '"';
}

// An object's keys are already sorted by bytes, which in UTF-8 is by code point.
void append_canonical(const json& value, std::string& out) {
  if (value.is_structured()) {
    out += value.is_object() ? '{' : '[';
    for (auto item = value.begin(); item != value.end(); ++item) {
      if (item != value.begin()) out += ',';
      if (value.is_object()) {
        append_quoted(item.key(), out);
        out += ':';
      }
      append_canonical(*item, out);
    }
    out += value.is_object() ? '}' : ']';
  } else if (value.is_string()) {
    append_quoted(value.get_ref<const std::string&>(), out);
  } else if (value.is_number_float()) {
    out += python_float(value.get<double>());
  } else if (value.is_binary()) {
    out.append(value.get_binary().begin(), value.get_binary().end());
  } else {
    out += value.dump();
  }
}

}  // namespace

json parse_json(std::string_view text) {
  // The library would take it for the end of the input.
  const size_t nul = text.find('\0');
  require(nul == std::string_view::npos, "malformed JSON at byte {}: a NUL must be escaped", nul + 1);
  json root;
  Builder builder(root);
  json::sax_parse(text, &builder);
  return root;
}

bool is_valid_json(std::string_view text) {
  // The library skips a byte order mark, and stops at a NUL.
  return !text.starts_with('\xef') && text.find('\0') == std::string_view::npos && json::accept(text);
}

std::optional<std::string> unquote_json(std::string_view quoted) {
  if (!quoted.starts_with('"') || !is_valid_json(quoted)) return std::nullopt;
  return parse_json(quoted).get<std::string>();
}

std::string canonical_json(const json& value) {
  std::string text;
  append_canonical(value, text);
  return text;
}

// fmt picks the digits and the notation as Python does, but leaves out a zero fraction.
std::string python_float(double value) {
  const std::string digits = fmt::format("{}", value);
  return digits.find_first_not_of("-0123456789") == std::string::npos ? digits + ".0" : digits;
}

void append_json_escaped(std::string_view text, std::string& out) {
  constexpr std::string_view kEscaped = "\"\\\b\f\n\r\t";
  constexpr std::string_view kLetters = "\"\\bfnrt";
  for (const char c : text) {
    if (static_cast<uint8_t>(c) >= 0x20 && c != '"' && c != '\\') {
      out += c;
    } else if (const size_t index = kEscaped.find(c); index != std::string_view::npos) {
      out += {'\\', kLetters[index]};
    } else {
      out += fmt::format("\\u{:04x}", static_cast<int>(c));
    }
  }
}

std::string json_string(std::string_view text) {
  std::string quoted = "\"";
  append_json_escaped(text, quoted);
  return quoted += '"';
}

}  // namespace moat
