#include "text/k3/markup.h"

#include <algorithm>
#include <array>
#include <utility>

#include "text/utf8.h"

namespace moat::k3 {
namespace {

constexpr std::array<std::pair<std::string_view, TagName>, 6> kTagNames = {{{"message", TagName::kMessage},
                                                                            {"think", TagName::kThink},
                                                                            {"response", TagName::kResponse},
                                                                            {"tools", TagName::kTools},
                                                                            {"call", TagName::kCall},
                                                                            {"argument", TagName::kArgument}}};

std::string replace_all(std::string_view text, std::string_view from, std::string_view to) {
  std::string result;
  for (size_t found = text.find(from); found != std::string_view::npos; found = text.find(from)) {
    result.append(text.substr(0, found)).append(to);
    text.remove_prefix(found + from.size());
  }
  result += text;
  return result;
}

std::string unescape_attribute(std::string_view value) {
  return replace_all(replace_all(to_valid_utf8(value), "&quot;", "\""), "&amp;", "&");
}

std::string_view without_leading_space(std::string_view text) {
  return text.substr(std::min(text.find_first_not_of(" \t\r\n"), text.size()));
}

bool read_attribute(Tag& tag) {
  const std::string_view text = without_leading_space(tag.rest);
  const std::string_view name = text.substr(0, text.find_first_not_of("abcdefghijklmnopqrstuvwxyz_"));
  if (!text.substr(name.size()).starts_with("=\"")) return false;
  const size_t start = name.size() + 2;
  const size_t end = text.find('"', start);
  if (end == std::string_view::npos) return false;
  const std::string_view value = text.substr(start, end - start);
  if (name == "tool") tag.tool = unescape_attribute(value);
  if (name == "key") tag.key = unescape_attribute(value);
  if (name == "type") tag.type = unescape_attribute(value);
  tag.rest = text.substr(end + 1);
  return true;
}

}  // namespace

Tag read_tag(std::string_view text) {
  const std::string_view trimmed = without_leading_space(text);
  for (const auto& [spelling, name] : kTagNames) {
    if (!trimmed.starts_with(spelling)) continue;
    Tag tag{.name = name, .rest = trimmed.substr(spelling.size())};
    while (read_attribute(tag)) {
    }
    return tag;
  }
  return {.rest = text};
}

std::string escape_attribute(std::string_view value) {
  return replace_all(replace_all(value, "&", "&amp;"), "\"", "&quot;");
}

}  // namespace moat::k3
