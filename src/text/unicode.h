#pragma once

#include <string>
#include <string_view>

// All text here is valid UTF-8.
namespace moat {

// Unicode's White_Space.
inline bool is_white_space(char32_t c) {
  if (c < 0x80) return (c >= 0x9 && c <= 0xd) || c == 0x20;
  return c == 0x85 || c == 0xa0 || c == 0x1680 || (c >= 0x2000 && c <= 0x200a) || c == 0x2028 || c == 0x2029 ||
         c == 0x202f || c == 0x205f || c == 0x3000;
}

// As Python's str.isspace.
inline bool is_python_space(char32_t c) { return is_white_space(c) || (c >= 0x1c && c <= 0x1f); }

std::string to_nfc(std::string_view text);

// These map one character to one.
std::string to_upper(std::string_view text);
std::string to_lower(std::string_view text);

void append_code_point(char32_t code_point, std::string& out);

}  // namespace moat
