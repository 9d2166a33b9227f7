#pragma once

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

// A user's text made fit for an error message: short, valid, on one line and in quotes.
std::string quoted_excerpt(std::string_view text);

}  // namespace moat
