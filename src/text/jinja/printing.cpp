#include "text/jinja/printing.h"

#include <map>

#include "base/error.h"
#include "text/json.h"
#include "text/utf8.h"

namespace moat::jinja {
namespace {

using Kind = Value::Kind;

// As Python's repr(), which takes more characters beyond Latin-1 to be unprintable.
std::string python_quoted(std::string_view text) {
  const char quote = text.find('\'') != std::string_view::npos && text.find('"') == std::string_view::npos ? '"' : '\'';
  std::string quoted(1, quote);
  for (size_t next = 0; next < text.size();) {
    const size_t begin = next;
    const uint32_t c = read_code_point(text, next);
    if (c == '\n' || c == '\r' || c == '\t') {
      quoted += c == '\n' ? "\\n" : c == '\r' ? "\\r" : "\\t";
    } else if (c < 0x20 || (c >= 0x7f && c <= 0xa0) || c == 0xad) {
      quoted += fmt::format("\\x{:02x}", c);
    } else {
      if (text[begin] == quote || c == '\\') quoted += '\\';
      quoted += text.substr(begin, next - begin);
    }
  }
  return quoted + quote;
}

std::string json_quoted(std::string_view text, bool escapes_non_ascii) {
  std::string quoted = json_string(text);
  if (!escapes_non_ascii) return quoted;
  std::string ascii;
  for (size_t next = 0; next < quoted.size();) {
    const uint32_t c = read_code_point(quoted, next);
    if (c < 0x7f) {
      ascii += static_cast<char>(c);
    } else {
      ascii += c <= 0xffff ? fmt::format("\\u{:04x}", c)
                           : fmt::format("\\u{:04x}\\u{:04x}", 0xd7c0 + (c >> 10), 0xdc00 + (c & 0x3ff));
    }
  }
  return ascii;
}

// JSON and Python's literals differ only in how they spell what is not a container.
class LiteralPrinter {
 public:
  LiteralPrinter(const JsonStyle& style, bool is_json, TextBuilder& out)
      : style_(style), is_json_(is_json), out_(out) {}

  void print(const Value& value, int depth = 0) {
    out_.budget().spend_steps(1);
    if (value.is(Kind::kList)) {
      print_items("[", value.list(), "]", depth, [&](const Value& item) { print(item, depth + 1); });
    } else if (value.is(Kind::kDict)) {
      print_dict(value.dict(), depth);
    } else {
      out_.add(spell(value));
    }
  }

 private:
  void print_dict(const Dict& dict, int depth) {
    const auto print_member = [&](const Value& key, const Value& value) {
      print(key);
      out_.add(style_.after_key);
      print(value, depth + 1);
    };
    if (!style_.sorts_keys) {
      return print_items("{", dict.members(), "}", depth, [&](auto& item) { print_member(item.first, item.second); });
    }
    std::map<std::string_view, const std::pair<Value, Value>*> sorted;
    for (const auto& member : dict.members()) sorted.emplace(member.first.bytes(), &member);
    print_items("{", sorted, "}", depth, [&](auto& item) { print_member(item.second->first, item.second->second); });
  }

  template <typename Items, typename PrintItem>
  void print_items(std::string_view open, const Items& items, std::string_view close, int depth,
                   const PrintItem& print_item) {
    out_.add(open);
    bool is_first = true;
    for (const auto& item : items) {
      if (!std::exchange(is_first, false)) out_.add(style_.after_item);
      break_line(depth + 1);
      print_item(item);
    }
    if (!is_first) break_line(depth);
    out_.add(close);
  }

  void break_line(int depth) {
    if (!style_.indent) return;
    out_.add("\n");
    for (int i = 0; i < depth; ++i) out_.add(*style_.indent);
  }

  std::string spell(const Value& value) const {
    switch (value.kind()) {
      case Kind::kNone:
        return is_json_ ? "null" : "None";
      case Kind::kBoolean:
        return is_json_ ? (value.is_true() ? "true" : "false") : (value.is_true() ? "True" : "False");
      case Kind::kInteger:
        return std::to_string(value.integer());
      case Kind::kFloat:
        return python_float(value.real());
      case Kind::kLongInteger:
        return value.bytes();
      case Kind::kString:
        return is_json_ ? json_quoted(value.bytes(), style_.escapes_non_ascii) : python_quoted(value.bytes());
      default:
        throw InputError("{} cannot be printed", value.kind_name());
    }
  }

  const JsonStyle& style_;
  bool is_json_;
  TextBuilder& out_;
};

}  // namespace

void print(const Value& value, TextBuilder& out) {
  if (value.is(Kind::kString)) return out.add(value.text());
  if (!value.is(Kind::kUndefined)) LiteralPrinter({}, false, out).print(value);
}

Value to_string(const Value& value, Budget& budget) {
  if (value.is(Kind::kString)) return value;
  TextBuilder out(budget);
  print(value, out);
  return out.take();
}

void print_json(const Value& value, const JsonStyle& style, TextBuilder& out) {
  LiteralPrinter(style, true, out).print(value);
}

}  // namespace moat::jinja
