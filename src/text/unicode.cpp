#include "text/unicode.h"

#include <utf8proc.h>

#include <algorithm>
#include <array>
#include <vector>

#include "text/utf8.h"

namespace moat {
namespace {

using CodePoint = utf8proc_int32_t;

int combining_class(CodePoint c) { return utf8proc_get_property(c)->combining_class; }

// The library's own pass over a string sorts combining marks in quadratic time, so its steps are called one by one.
void append_composed(std::vector<CodePoint>& decomposed, std::string& out) {
  const auto is_starter = [](CodePoint c) { return combining_class(c) == 0; };
  for (auto mark = decomposed.begin(); mark != decomposed.end();) {
    const auto end = std::find_if(mark, decomposed.end(), is_starter);
    if (end - mark > 1) std::ranges::stable_sort(mark, end, {}, combining_class);
    mark = std::find_if_not(end, decomposed.end(), is_starter);
  }
  const auto size = utf8proc_normalize_utf32(decomposed.data(), std::ssize(decomposed),
                                             static_cast<utf8proc_option_t>(UTF8PROC_COMPOSE | UTF8PROC_STABLE));
  for (utf8proc_ssize_t i = 0; i < size; ++i) append_code_point(decomposed[i], out);
  decomposed.clear();
}

std::string map_characters(std::string_view text, CodePoint (*map)(CodePoint)) {
  std::string mapped;
  for (size_t next = 0; next < text.size();) append_code_point(map(read_code_point(text, next)), mapped);
  return mapped;
}

}  // namespace

std::string to_nfc(std::string_view text) {
  constexpr uint8_t kLeadOfFirstMark = 0xcc;
  // Nothing composes with it, but utf8proc 2.8 takes it for an empty final consonant and drops it.
  constexpr char32_t kHangulOYae = 0x11a7;
  if (std::ranges::all_of(text, [](uint8_t byte) { return byte < kLeadOfFirstMark; })) return std::string(text);

  std::string composed;
  std::vector<CodePoint> run;
  for (size_t next = 0; next < text.size();) {
    const char32_t c = read_code_point(text, next);
    if (c < 0x80 || c == kHangulOYae) append_composed(run, composed);
    std::array<CodePoint, 4> parts{};  // the longest canonical decomposition
    const auto size = utf8proc_decompose_char(c, parts.data(), parts.size(), UTF8PROC_DECOMPOSE, nullptr);
    run.insert(run.end(), parts.begin(), parts.begin() + std::clamp<utf8proc_ssize_t>(size, 0, parts.size()));
  }
  append_composed(run, composed);
  return composed;
}

std::string to_upper(std::string_view text) { return map_characters(text, utf8proc_toupper); }

std::string to_lower(std::string_view text) { return map_characters(text, utf8proc_tolower); }

void append_code_point(char32_t code_point, std::string& out) {
  std::array<utf8proc_uint8_t, 4> bytes{};
  out.append(bytes.begin(), bytes.begin() + utf8proc_encode_char(code_point, bytes.data()));
}

}  // namespace moat
