#include "fuzz/mutator.h"

#include <algorithm>
#include <array>

namespace moat::fuzz {
namespace {

using namespace std::string_view_literals;

constexpr size_t kMaxBytes = 1 << 14;
constexpr std::string_view kDigits = "0123456789";
constexpr std::string_view kLetters = "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ_";

// clang-format off
constexpr auto kNumbers = std::to_array<std::string_view>({
    "0", "1", "-1", "2", "3", "7", "32", "64", "128", "255", "256", "4096", "65536", "16777216", "2147483647",
    "2147483648", "-2147483648", "4294967296", "9223372036854775807", "-9223372036854775808", "18446744073709551615",
    "18446744073709551616", "0.5", "-0.0", "1e-45", "1e30", "1e308", "1e999"});
constexpr auto kValues = std::to_array<std::string_view>({
    "null", "true", "false", "0", "-1", "1.5", "[]", "{}", "[[]]", "[null]", "[{}]", R"("")", R"([""])", R"({"": 0})",
    R"("\u0000")", R"("\ud800")", R"("..")", R"("#")", R"("{")", R"("<|open|><|im_end|>")", R"("東京🚀")"});
constexpr auto kBytes = std::to_array<std::string_view>({
    "\0"sv, "\xff", "\xe6\x9d", "\xed\xa0\x80", "é", "🚀", "\n", "\r\n", " ", "\"", "\\", "../", "/", "(", "[", "{", "}",
    ",", ":", "-", "*", "|", "&", "<", ">"});
// clang-format on

// Where the value that starts at `start` ends.
size_t end_of_value(std::string_view text, size_t start) {
  int depth = 0;
  bool is_quoted = false;
  for (size_t i = start; i < text.size(); ++i) {
    const char c = text[i];
    if (c == '\\') ++i;
    if (c == '"') is_quoted = !is_quoted;
    if (is_quoted) continue;
    if (c == '[' || c == '{') ++depth;
    if (c == ']' || c == '}') --depth;
    if (depth < 0 || (depth == 0 && (c == ',' || c == '\n'))) return i;
  }
  return text.size();
}

}  // namespace

Mutator::Piece Mutator::any_bytes(std::string_view text) {
  const size_t start = below(text.size() + 1);
  return {start, below(std::min<size_t>(text.size() - start, 1 << below(8)) + 1)};
}

Mutator::Piece Mutator::any_word(std::string_view text) {
  const size_t letter = std::min(text.find_first_of(kLetters, below(text.size())), text.size());
  const size_t start = letter == text.size() ? letter : text.find_last_not_of(kLetters, letter) + 1;
  return {start, std::min(text.find_first_not_of(kLetters, start), text.size()) - start};
}

Mutator::Piece Mutator::any_number(std::string_view text) {
  const size_t digit = std::min(text.find_first_of(kDigits, below(text.size())), text.size());
  const size_t start = digit == text.size() ? digit : text.find_last_not_of("0123456789.-", digit) + 1;
  return {start, std::min(text.find_first_not_of("0123456789.-e", start), text.size()) - start};
}

Mutator::Piece Mutator::any_value(std::string_view text) {
  const size_t before = text.find(below(4) == 0 ? "[" : ": ", below(text.size()));
  if (before == std::string_view::npos) return any_bytes(text);
  const size_t start = before + (text[before] == '[' ? 1 : 2);
  return {start, end_of_value(text, start) - start};
}

// With the comma before it.
Mutator::Piece Mutator::any_member(std::string_view text) {
  const size_t start = text.find(',', below(text.size()));
  if (start == std::string_view::npos) return any_bytes(text);
  return {start, end_of_value(text, std::min(text.find_first_not_of(" \n", start + 1), text.size())) - start};
}

void Mutator::change(std::string& text, std::string_view donor) {
  const auto put = [&](Piece piece, std::string_view other) { text.replace(piece.start, piece.size, other); };
  const auto one_of = [&](const auto& choices) { return choices[below(choices.size())]; };
  // Draws are made one statement at a time, so that every compiler makes them in the same order.
  const std::array kinds = {&Mutator::any_bytes,  &Mutator::any_word,  &Mutator::any_number, &Mutator::any_number,
                            &Mutator::any_member, &Mutator::any_value, &Mutator::any_value};
  const auto kind = one_of(kinds);
  const Piece piece = (this->*kind)(text);
  const Piece given = (this->*kind)(donor);
  const std::string_view gift = donor.substr(given.start, given.size);
  const size_t way = below(8);
  if (kind == &Mutator::any_number && way > 0) return put(piece, one_of(kNumbers));
  if (kind == &Mutator::any_value && way > 3) return put(piece, one_of(kValues));
  if (kind == &Mutator::any_bytes && way > 3) return put({piece.start, way % 2}, one_of(kBytes));
  if (kind != &Mutator::any_bytes && kind != &Mutator::any_member) return put(piece, gift);
  if (way % 4 == 0) return put(piece, "");
  if (way % 4 != 1) return put({piece.start, 0}, gift);
  const std::string repeated = text.substr(piece.start, piece.size);
  for (size_t copies = size_t{1} << below(11); copies > 0 && text.size() < kMaxBytes; --copies) {
    put({piece.start, 0}, repeated);
  }
}

std::string Mutator::mutate(std::string text, std::string_view donor) {
  do {
    change(text, donor);
  } while (below(3) == 0);
  return text.substr(0, kMaxBytes);
}

}  // namespace moat::fuzz
