#include "flags/values.h"

#include <algorithm>
#include <charconv>
#include <optional>

#include "base/error.h"
#include "text/utf8.h"

namespace moat {
namespace {

template <typename T>
std::optional<T> parse_whole(std::string_view text) {
  T value{};
  const auto [end, error] = std::from_chars(text.data(), text.data() + text.size(), value);
  return error == std::errc{} && end == text.data() + text.size() ? std::optional(value) : std::nullopt;
}

}  // namespace

int64_t FlagValue::integer(int64_t min, int64_t max) const {
  const auto value = parse_whole<int64_t>(text_);
  if (!value || *value < min || *value > max) expect(fmt::format("an integer from {} to {}", min, max));
  return *value;
}

int64_t FlagValue::count(int64_t max) const {
  constexpr std::pair<char, int64_t> kSuffixes[] = {{'k', 1000}, {'K', kKiB}, {'m', 1000000}, {'M', kMiB}};
  for (const auto& [suffix, scale] : kSuffixes) {
    if (!text_.ends_with(suffix)) continue;
    const auto value = parse_whole<int64_t>(std::string_view(text_).substr(0, text_.size() - 1));
    if (value && *value > 0 && *value <= max / scale) return *value * scale;
  }
  return integer(1, max);
}

int64_t FlagValue::bytes() const {
  constexpr double kMostBytes = 1e18;
  constexpr std::pair<std::string_view, double> kUnits[] = {{"KiB", kKiB},        {"MiB", kMiB}, {"GiB", kGiB},
                                                            {"TiB", kKiB * kGiB}, {"KB", 1e3},   {"MB", 1e6},
                                                            {"GB", 1e9},          {"TB", 1e12},  {"B", 1}};
  if (text_ == "0") return 0;
  const size_t unit_start = text_.find_last_not_of("KMGTIBkmgtib") + 1;
  const auto value = parse_whole<double>(std::string_view(text_).substr(0, unit_start));
  const FlagValue unit(flag_, text_.substr(unit_start));
  for (const auto& [name, scale] : kUnits) {
    if (value && unit.is(name) && *value >= 0 && *value * scale <= kMostBytes) {
      return static_cast<int64_t>(*value * scale);
    }
  }
  expect("a size with a unit, as in 2MiB or 40GiB");
}

double FlagValue::number(double min, double max) const {
  const auto value = parse_whole<double>(text_);
  if (!value || !(*value >= min && *value <= max)) expect(fmt::format("a number from {} to {}", min, max));
  return *value;
}

bool FlagValue::boolean() const {
  if (is("true") || is("yes") || is("on")) return true;
  if (!is("false") && !is("no") && !is("off")) expect("true or false");
  return false;
}

std::vector<FlagValue> FlagValue::split_at_commas() const {
  std::vector<FlagValue> parts;
  for (size_t start = 0; start <= text_.size();) {
    const size_t end = std::min(text_.find(',', start), text_.size());
    parts.emplace_back("each entry of " + flag_, text_.substr(start, end - start));
    start = end + 1;
  }
  return parts;
}

bool FlagValue::is(std::string_view word) const {
  return std::ranges::equal(text_, word,
                            [](unsigned char a, unsigned char b) { return std::tolower(a) == std::tolower(b); });
}

void FlagValue::expect(std::string_view wanted) const {
  throw InputError("{} must be {}, not {}", flag_, wanted, quoted_excerpt(text_));
}

}  // namespace moat
