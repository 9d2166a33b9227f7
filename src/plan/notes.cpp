#include "plan/notes.h"

#include <algorithm>
#include <cctype>
#include <charconv>

#include "text/names.h"

namespace moat::plan {
namespace {

constexpr std::string_view kDigits = "0123456789.,";

size_t find_words(std::string_view text, std::string_view words) {
  const auto lower = [](unsigned char letter) { return std::tolower(letter); };
  const auto found = std::ranges::search(text, words, {}, lower, lower);
  return found.empty() ? std::string_view::npos : static_cast<size_t>(found.begin() - text.begin());
}

std::optional<double> parse(std::string_view digits) {
  std::string plain(digits);
  std::erase(plain, ',');
  double value = 0;
  const bool is_number = std::from_chars(plain.data(), plain.data() + plain.size(), value).ec == std::errc{};
  return is_number ? std::optional(value) : std::nullopt;
}

// A note is free text, so a figure that makes no sense is passed over.
template <typename T>
void set_if_within(std::optional<T>& setting, std::optional<double> value, double least, double most, double unit = 1) {
  if (value && *value >= least && *value <= most) setting = static_cast<T>(*value * unit);
}

}  // namespace

std::optional<double> number_before(std::string_view text, std::string_view words) {
  const size_t end = find_words(text, words);
  if (end == std::string_view::npos) return std::nullopt;
  text = text.substr(0, end);
  return parse(text.substr(text.find_last_not_of(kDigits) + 1));
}

std::optional<double> number_after(std::string_view text, std::string_view words) {
  const size_t start = find_words(text, words);
  if (start == std::string_view::npos) return std::nullopt;
  text.remove_prefix(start + words.size());
  return parse(text.substr(0, text.find_first_not_of(kDigits)));
}

void apply_note(std::string_view note, Point& point) {
  Setup& setup = point.setup;
  EngineOptions& options = setup.options;
  set_if_within(options.max_running, number_before(note, " sequences"), 1, kMaxUsers);
  set_if_within(options.max_prefill_rows, number_before(note, " batched tokens"), kPageTokens, 1 << 20);
  set_if_within(options.max_cache_tokens, number_after(note, "KV pool of "), kPageTokens, 1e9);
  set_if_within(options.memory_fraction, number_after(note, "memory fraction "), 0.1, 1);
  set_if_within(setup.link_bits_per_second, number_before(note, " Gb/s"), 1, 1e5, 1e9);
  // The search ignores case, and only case tells bytes from bits.
  if (note.find(" GB/s") != std::string_view::npos && setup.link_bits_per_second) *setup.link_bits_per_second *= 8;
  options.prefix_cache = !mentions(note, "prefix cache off");
  setup.acceptance_varies = !mentions(note, "simulated acceptance");
  setup.slow_paths = slow_paths_in(note);
  point.load.reports_means = mentions(note, "mean TTFT");
  point.is_per_user = mentions(note, "per-stream");
}

}  // namespace moat::plan
