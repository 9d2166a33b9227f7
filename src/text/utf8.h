#pragma once

#include <bit>
#include <cstdint>
#include <string>
#include <string_view>

namespace moat {

// Turns a stream of bytes into valid UTF-8. The joined output is the same however the stream is cut.
class Utf8Decoder {
 public:
  // Holds back an incomplete last character. Each longest invalid sequence becomes one U+FFFD.
  std::string push(std::string_view bytes);

  // U+FFFD if a character was left incomplete. The decoder can then be used again.
  std::string finish();

 private:
  std::string tail_;
};

bool is_valid_utf8(std::string_view bytes);
std::string to_valid_utf8(std::string_view bytes);

// Reads the character of valid `text` that starts at `position`, and moves past it.
inline char32_t read_code_point(std::string_view text, size_t& position) {
  const auto lead = static_cast<uint8_t>(text[position++]);
  if (lead < 0x80) return lead;
  const int size = std::countl_one(lead);
  char32_t code_point = lead & (0x7f >> size);
  for (int i = 1; i < size; ++i) code_point = code_point << 6 | (text[position++] & 0x3f);
  return code_point;
}

// The bytes of valid `text` that its leading characters of some kind take up.
template <typename IsOfKind>
size_t size_of_leading(std::string_view text, const IsOfKind& is_of_kind) {
  size_t size = 0;
  for (size_t next = 0; next < text.size() && is_of_kind(read_code_point(text, next));) size = next;
  return size;
}

// The bytes of valid `text` that come before its trailing characters of some kind.
template <typename IsOfKind>
size_t size_before_trailing(std::string_view text, const IsOfKind& is_of_kind) {
  size_t size = text.size();
  while (size > 0) {
    size_t last = size - 1;
    while ((text[last] & 0xc0) == 0x80) --last;
    if (size_t next = last; !is_of_kind(read_code_point(text, next))) break;
    size = last;
  }
  return size;
}

// A user's text made fit for an error message: short, valid, on one line and in quotes.
std::string quoted_excerpt(std::string_view text);

}  // namespace moat
