#include "text/typed_number.h"

#include <algorithm>
#include <charconv>
#include <cmath>
#include <optional>
#include <string>

#include "base/error.h"
#include "text/utf8.h"

namespace moat {
namespace {

constexpr std::string_view kDigits = "0123456789";
constexpr char kGap = '\'';  // stands for whatever parts thousands and cannot be a decimal mark

struct Parts {
  bool is_negative = false;
  std::string digits;  // and the marks among them
  std::string exponent;
  bool is_percentage = false;
};

void replace_all(std::string& text, std::string_view from, std::string_view to) {
  for (size_t at = 0; (at = text.find(from, at)) != std::string::npos; at += to.size())
    text.replace(at, from.size(), to);
}

std::optional<Parts> split(std::string_view typed) {
  std::string text(typed);
  for (const std::string_view space : {"\u00a0", "\u202f", "\u2009"}) replace_all(text, space, " ");
  replace_all(text, "\u2212", "-");
  std::string_view rest = text;
  const auto strip = [&](std::string_view affix, bool leads) {
    while (rest.starts_with(' ')) rest.remove_prefix(1);
    while (rest.ends_with(' ')) rest.remove_suffix(1);
    if (!(leads ? rest.starts_with(affix) : rest.ends_with(affix))) return false;
    rest = rest.substr(leads ? affix.size() : 0, rest.size() - affix.size());
    return true;
  };
  Parts parts;
  parts.is_negative = strip("-", true);
  for (const std::string_view dollars : {"+", "US$", "USD", "$"}) strip(dollars, true);
  for (const std::string_view dollars : {"US$", "USD", "$"}) strip(dollars, false);
  parts.is_percentage = strip("%", false);
  if (!parts.is_negative) parts.is_negative = strip("-", true);
  strip("", true);

  const size_t exponent = std::min(rest.find_first_of("eE"), rest.size());
  parts.digits = rest.substr(0, exponent);
  parts.exponent = rest.substr(exponent);
  for (const std::string_view gap : {" ", "\u2019"}) replace_all(parts.digits, gap, {&kGap, 1});
  const bool is_numeric = parts.digits.find_first_not_of("0123456789.,'") == std::string::npos &&
                          parts.digits.find_first_of(kDigits) != std::string::npos;
  return is_numeric ? std::optional(parts) : std::nullopt;
}

// Absent if the marks do not fall as they would with this decimal mark.
std::optional<double> read_with(const Parts& parts, char decimal_mark) {
  const size_t mark = std::min(parts.digits.find(decimal_mark), parts.digits.size());
  const std::string fraction = parts.digits.substr(std::min(mark + 1, parts.digits.size()));
  if (fraction.find_first_not_of(kDigits) != std::string::npos) return std::nullopt;

  std::string whole = parts.digits.substr(0, mark);
  if (const size_t first = whole.find_first_not_of(kDigits); first != std::string::npos) {
    const char separator = whole[first];
    if (first == 0 || first > 3 || whole[0] == '0' || (whole.size() - first) % 4 != 0) return std::nullopt;
    for (size_t i = first; i < whole.size(); ++i) {
      if (((i - first) % 4 == 0) != (whole[i] == separator)) return std::nullopt;
    }
    std::erase(whole, separator);
  }

  const std::string plain = "0" + whole + "." + fraction + "0" + parts.exponent;
  double value = 0;
  const auto [end, error] = std::from_chars(plain.data(), plain.data() + plain.size(), value);
  if (error != std::errc() || end != plain.data() + plain.size()) return std::nullopt;
  return (parts.is_negative ? -value : value) / (parts.is_percentage ? 100 : 1);
}

struct Readings {
  std::optional<double> with_point;
  std::optional<double> with_comma;
};

Readings read(std::string_view text) {
  const std::optional<Parts> parts = split(text);
  return parts ? Readings{read_with(*parts, '.'), read_with(*parts, ',')} : Readings{};
}

}  // namespace

bool is_typed_number(std::string_view text) {
  const auto [with_point, with_comma] = read(text);
  return with_point || with_comma;
}

DecimalMark decimal_mark_in(std::string_view text) {
  const auto [with_point, with_comma] = read(text);
  if (with_point.has_value() == with_comma.has_value()) return DecimalMark::kUnknown;
  return with_point ? DecimalMark::kPoint : DecimalMark::kComma;
}

double parse_typed_number(std::string_view text, DecimalMark usual) {
  const auto [with_point, with_comma] = read(text);
  require(with_point || with_comma, "{} is not a number; leave out units, and give money in dollars",
          quoted_excerpt(text));
  if (!with_comma || with_point == with_comma) return *with_point;
  if (!with_point) return *with_comma;
  require(usual != DecimalMark::kUnknown,
          "{} could be {} or {}; leave out thousands separators, or add a decimal place", quoted_excerpt(text),
          std::min(*with_point, *with_comma), std::max(*with_point, *with_comma));
  return usual == DecimalMark::kPoint ? *with_point : *with_comma;
}

}  // namespace moat
