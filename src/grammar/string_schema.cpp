#include "grammar/string_schema.h"

#include <fmt/core.h>

#include <algorithm>
#include <utility>
#include <vector>

#include "text/utf8.h"

namespace moat {
namespace {

constexpr int64_t kPlenty = INT32_MAX;

// These move `at` to the last character of what starts there.
void skip_escape(std::string_view regex, size_t& at) {
  at = regex.substr(at).starts_with("\\u{") ? std::min(regex.find('}', at), regex.size()) : at + 1;
}

void skip_class(std::string_view regex, size_t& at) {
  for (++at; at < regex.size() && regex[at] != ']'; ++at) {
    if (regex[at] == '\\') skip_escape(regex, at);
  }
}

int64_t read_largest_count(std::string_view regex, size_t& at) {
  int64_t largest = 1;
  int64_t count = 0;
  for (++at; at < regex.size() && regex[at] != '}'; ++at) {
    count = regex[at] >= '0' && regex[at] <= '9' ? std::min(10 * count + (regex[at] - '0'), kPlenty) : 0;
    largest = std::max(largest, count);
  }
  return largest;
}

// XGrammar 0.2.9 can enter a group part way if it is followed by ? or by a count with no upper bound. So ? is written
// as a count, and such a count is given a bound.
std::string with_safe_repeats(std::string_view regex) {
  constexpr int64_t kFurtherRepeats = 16;
  std::string safe;
  char last = '(';  // the first character of the last part
  for (size_t at = 0; at < regex.size(); ++at) {
    const size_t start = at;
    if (regex[start] == '[') skip_class(regex, at);
    if (regex[start] == '\\') skip_escape(regex, at);
    const int64_t count = regex[start] == '{' ? read_largest_count(regex, at) : 0;
    const std::string_view part = regex.substr(start, at - start + 1);
    if (part == "?" && std::string_view("(*+?{").find(last) == std::string_view::npos) {
      safe += "{0,1}";
    } else if (last == ')' && part[0] == '{' && part.ends_with(",}")) {
      safe += fmt::format("{}{}}}", part.substr(0, part.size() - 1), count + kFurtherRepeats);
    } else {
      safe += part;
    }
    last = part[0];
  }
  return safe;
}

}  // namespace

std::string regex_of_pattern(std::string_view pattern) {
  std::string regex;
  for (size_t position = 0; position < pattern.size();) {
    const bool is_escaped = pattern[position] == '\\' && position + 1 < pattern.size();
    position += is_escaped ? 1 : 0;
    const auto character = static_cast<uint32_t>(read_code_point(pattern, position));
    if (character < ' ' || character > '~' || character == '/') {
      regex += fmt::format("\\u{{{:x}}}", character);
    } else {
      if (is_escaped) regex += '\\';
      regex += static_cast<char>(character);
    }
  }
  // A pattern may match anywhere. One with no anchor is mostly meant for the whole, and one with only ^ for the start.
  if (regex.empty() || (regex.starts_with('^') && !regex.ends_with('$'))) regex += ".*";
  return with_safe_repeats(regex);
}

std::optional<std::string> regex_of_format(std::string_view format) {
  const std::string leap_year = R"((\d\d(0[48]|[2468][048]|[13579][26])|2000))";
  const std::string day = R"(((0[1-9]|1[0-2])-(0[1-9]|1\d|2[0-8])|(0[13-9]|1[0-2])-(29|30)|(0[13578]|1[02])-31))";
  const std::string date = R"(([1-9]\d{3}-)" + day + "|" + leap_year + "-02-29)";
  const std::string clock = R"(([01]\d|2[0-3]):[0-5]\d)";
  const std::string time = clock + R"(:[0-5]\d(\.\d{1,9})?(Z|[+-])" + clock + ")";
  const std::string octet = R"((25[0-5]|2[0-4]\d|1\d\d|[1-9]?\d))";
  const std::string label = "[A-Za-z0-9]+(-+[A-Za-z0-9]+)*";
  const std::string hostname = label + R"((\.)" + label + ")*";
  const std::string clock_span = R"(T(\d+H(\d+M(\d+S)?)?|\d+M(\d+S)?|\d+S))";
  const std::pair<std::string_view, std::string> formats[] = {
      {"date", date},
      {"time", time},
      {"date-time", date + "T" + time},
      {"duration", R"(P((\d+Y(\d+M(\d+D)?)?|\d+M(\d+D)?|\d+D)()" + clock_span + ")?|" + clock_span + R"(|\d+W))"},
      {"email", R"([\w%+'-]+(\.[\w%+'-]+)*@)" + hostname},
      {"hostname", hostname},
      {"ipv4", octet + R"((\.)" + octet + "){3}"},
      {"uuid", "[0-9a-fA-F]{8}(-[0-9a-fA-F]{4}){3}-[0-9a-fA-F]{12}"}};
  for (const auto& [name, regex] : formats) {
    if (name == format) return with_safe_repeats(regex);
  }
  return std::nullopt;
}

std::optional<int64_t> unrolled_classes(std::string_view regex) {
  std::vector<int64_t> totals_before_groups;
  int64_t total = 0;
  int64_t last = 0;  // of the atom or group that a count would repeat
  for (size_t at = 0; at < regex.size(); ++at) {
    const char next = regex[at];
    if (next == '(') {
      totals_before_groups.push_back(total);
    } else if (next == ')' && !totals_before_groups.empty()) {
      last = total - totals_before_groups.back();
      totals_before_groups.pop_back();
    } else if (next == '{') {
      const int64_t count = read_largest_count(regex, at);
      if (count > kMaxRegexRepeats) return std::nullopt;
      total = std::min(total + last * (count - 1), kPlenty);
      last = std::min(last * count, kPlenty);
    } else {
      const bool is_class_escape = next == '\\' && regex.substr(at + 1, 1).find_first_of("wWsSD") == 0;
      last = next == '.' || next == '[' || is_class_escape ? 1 : 0;
      total += last;
      if (next == '[') skip_class(regex, at);
      if (next == '\\') skip_escape(regex, at);
    }
  }
  return total;
}

}  // namespace moat
