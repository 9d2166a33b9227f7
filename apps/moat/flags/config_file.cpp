#include "flags/config_file.h"

#include <yaml.h>

#include <algorithm>
#include <cstring>
#include <fstream>

#include "base/error.h"
#include "flags/other_engines.h"
#include "server/json_writing.h"
#include "text/json.h"
#include "text/utf8.h"

namespace moat {
namespace {

constexpr size_t kMaxFileBytes = size_t{1} << 16;
constexpr std::string_view kVersion = "1";

struct Event {
  yaml_event_type_t type = YAML_NO_EVENT;
  size_t line = 0;  // from 1
  std::string text;
  bool is_plain = false;  // a scalar without quotes

  bool is_null() const { return is_plain && (text.empty() || text == "~" || text == "null"); }
};

class Reader {
 public:
  Reader(std::string_view text, std::string source) : text_(text), source_(std::move(source)) {
    ensure(yaml_parser_initialize(&parser_) != 0, "cannot start the YAML parser");
    yaml_parser_set_input_string(&parser_, reinterpret_cast<const unsigned char*>(text_.c_str()), text_.size());
  }
  Reader(const Reader&) = delete;
  Reader& operator=(const Reader&) = delete;
  ~Reader() { yaml_parser_delete(&parser_); }

  Event next() {
    yaml_event_t raw{};
    if (yaml_parser_parse(&parser_, &raw) == 0) fail_syntax();
    Event event{.type = raw.type, .line = raw.start_mark.line + 1};
    if (raw.type == YAML_SCALAR_EVENT) {
      event.text.assign(reinterpret_cast<const char*>(raw.data.scalar.value), raw.data.scalar.length);
      event.is_plain = raw.data.scalar.style == YAML_PLAIN_SCALAR_STYLE;
    }
    yaml_event_delete(&raw);
    if (event.type == YAML_ALIAS_EVENT) fail(event.line, "aliases are not supported; put a value with * in quotes");
    if (event.text.find('\0') != std::string::npos) fail(event.line, "a value cannot hold a NUL");
    return event;
  }

  std::string place(size_t line) const { return fmt::format("{}, line {}", source_, line); }

  [[noreturn]] void fail(size_t line, std::string_view complaint) const {
    throw InputError("{}: {}", place(line), complaint);
  }

 private:
  [[noreturn]] void fail_syntax() const {
    const char* problem = parser_.problem != nullptr ? parser_.problem : "it cannot be read";
    if (parser_.error == YAML_READER_ERROR) {
      const auto lines = std::ranges::count(std::string_view(text_).substr(0, parser_.problem_offset), '\n');
      fail(lines + 1, fmt::format("{}; save the file as plain text in UTF-8", problem));
    }
    // What was left open, such as a quote, is only noticed further down.
    const bool began_earlier = parser_.error == YAML_SCANNER_ERROR && parser_.context != nullptr &&
                               std::strstr(parser_.context, "plain scalar") == nullptr;
    fail((began_earlier ? parser_.context_mark : parser_.problem_mark).line + 1,
         fmt::format("this is not valid YAML ({})", problem));
  }

  std::string text_;
  std::string source_;
  yaml_parser_t parser_{};
};

std::string scalar(const Reader& reader, const Event& event) {
  if (event.type != YAML_SCALAR_EVENT) reader.fail(event.line, "a list or a mapping cannot stand here");
  if (event.is_null()) reader.fail(event.line, "a value is missing; give one, or remove the line");
  const char* home = std::getenv("HOME");
  return event.is_plain && event.text.starts_with("~/") && home != nullptr ? home + event.text.substr(1) : event.text;
}

// For a flag that takes JSON.
std::string read_mapping(Reader& reader) {
  std::string members;
  for (Event key = reader.next(); key.type != YAML_MAPPING_END_EVENT; key = reader.next()) {
    members += fmt::format("{}{}:", members.empty() ? "" : ",", json_string(scalar(reader, key)));
    const Event value = reader.next();
    members += value.is_plain && is_valid_json(value.text) ? value.text : json_string(scalar(reader, value));
  }
  return "{" + members + "}";
}

std::vector<std::string> read_values(Reader& reader, const std::string& name) {
  const Event first = reader.next();
  if (first.type == YAML_MAPPING_START_EVENT) {
    if (!name.ends_with("config"))
      reader.fail(first.line, "flags are not grouped in sections; start each at the margin");
    return {read_mapping(reader)};
  }
  if (first.type != YAML_SEQUENCE_START_EVENT) return {scalar(reader, first)};
  std::vector<std::string> values;
  for (Event item = reader.next(); item.type != YAML_SEQUENCE_END_EVENT; item = reader.next()) {
    values.push_back(scalar(reader, item));
  }
  return values;
}

[[noreturn]] void refuse_line(const Reader& reader, const Event& start) {
  const bool has_no_break_space = start.text.find("\u00a0") != std::string::npos;
  reader.fail(start.line, has_no_break_space
                              ? "this has a no-break space; type a plain one in its place"
                              : "expected a flag's name, a colon, a space and its value, as in 'port: 8119'");
}

std::string read_name(const Reader& reader, const Event& key) {
  std::string name = key.text.substr(std::min(key.text.find_first_not_of('-'), key.text.size()));
  const auto is_letter = [](unsigned char c) { return std::isalnum(c) != 0 || c == '-' || c == '_'; };
  if (name.empty() || !std::ranges::all_of(name, is_letter)) refuse_line(reader, key);
  return name;
}

// It has no values if moat has no use for it.
ConfigEntry translate(const std::string& name, const std::vector<std::string>& values, const std::string& place,
                      std::vector<std::string>& warnings) try {
  ConfigEntry entry{.place = place};
  std::vector<std::string> own_warnings;
  for (const std::string& value : values) {
    for (const std::string& argument : translate_flags({fmt::format("--{}={}", name, value)}, own_warnings)) {
      entry.flag = argument.substr(0, argument.find('='));
      entry.values.push_back(argument.substr(entry.flag.size() + 1));
    }
  }
  if (!own_warnings.empty()) warnings.push_back(fmt::format("{}: {}", place, own_warnings.front()));
  return entry;
} catch (const InputError& error) {
  throw InputError("{}: {}", place, error.what());
}

void read_document(Reader& reader, std::vector<ConfigEntry>& entries, std::vector<std::string>& warnings) {
  const Event root = reader.next();
  if (root.is_null()) return;
  if (root.type != YAML_MAPPING_START_EVENT) refuse_line(reader, root);
  for (Event key = reader.next(); key.type != YAML_MAPPING_END_EVENT; key = reader.next()) {
    const std::string name = read_name(reader, key);
    const std::vector<std::string> values = read_values(reader, name);
    if (name == "version") {
      if (values.size() == 1 && values[0] == kVersion) continue;
      reader.fail(key.line, fmt::format("this moat reads only version {} of the config file", kVersion));
    }
    if (name == "config") reader.fail(key.line, "a config file cannot name another");
    ConfigEntry entry = translate(name, values, reader.place(key.line), warnings);
    if (entry.values.empty()) continue;
    if (const auto earlier = std::ranges::find(entries, entry.flag, &ConfigEntry::flag); earlier != entries.end()) {
      reader.fail(key.line, fmt::format("{} is already set at {}", entry.flag, earlier->place));
    }
    entries.push_back(std::move(entry));
  }
}

}  // namespace

std::vector<ConfigEntry> parse_config_entries(std::string_view text, const std::string& source,
                                              std::vector<std::string>& warnings) {
  Reader reader(text, source);
  std::vector<ConfigEntry> entries;
  for (Event event = reader.next(); event.type != YAML_STREAM_END_EVENT; event = reader.next()) {
    if (event.type == YAML_DOCUMENT_START_EVENT) read_document(reader, entries, warnings);
  }
  return entries;
}

std::vector<ConfigEntry> read_config_entries(const std::string& path, std::vector<std::string>& warnings) {
  std::ifstream file(path, std::ios::binary);
  std::string text(kMaxFileBytes + 1, 0);
  text.resize(file.read(text.data(), std::ssize(text)).gcount());
  require(text.size() <= kMaxFileBytes, "{} is too long for a config file: it has over {} bytes", path, kMaxFileBytes);
  require(file.eof(), "cannot read the config file {}: {}", quoted_excerpt(path), std::strerror(errno));
  return parse_config_entries(text, path, warnings);
}

}  // namespace moat
