#pragma once

#include <string>
#include <string_view>
#include <vector>

namespace moat::jinja {

struct Token {
  enum class Kind { kText, kOutput, kStatement, kClose, kName, kString, kNumber, kSymbol, kEnd };

  Kind kind;
  std::string text;  // a string's is decoded
  int line;
};

// Trims the text around tags as transformers has Jinja do: trim_blocks and lstrip_blocks. The last token is kEnd.
std::vector<Token> tokenize(std::string_view source);

}  // namespace moat::jinja
