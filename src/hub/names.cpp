#include "hub/names.h"

#include <algorithm>
#include <cctype>

#include "text/utf8.h"

namespace moat::hub {
namespace {

constexpr size_t kMaxNamePartBytes = 96;

bool is_word_letter(char letter) { return std::isalnum(static_cast<unsigned char>(letter)) != 0 || letter == '_'; }

bool is_name_part(std::string_view part) {
  return !part.empty() && part.size() <= kMaxNamePartBytes && is_word_letter(part.front()) &&
         is_word_letter(part.back()) && part.find("--") == std::string_view::npos &&
         part.find("..") == std::string_view::npos &&
         std::ranges::all_of(part, [](char c) { return is_word_letter(c) || c == '-' || c == '.'; });
}

bool is_hex(std::string_view text) { return text.find_first_not_of("0123456789abcdef") == std::string_view::npos; }

}  // namespace

bool is_model_name(std::string_view text) {
  const size_t slash = text.find('/');
  return slash != std::string_view::npos && is_name_part(text.substr(0, slash)) && is_name_part(text.substr(slash + 1));
}

bool is_inner_path(std::string_view text) {
  for (size_t start = 0; start <= text.size();) {
    const std::string_view part = text.substr(start, text.find('/', start) - start);
    if (part.empty() || part == "." || part == "..") return false;
    start += part.size() + 1;
  }
  return is_valid_utf8(text) && std::ranges::none_of(text, [](unsigned char c) { return std::iscntrl(c) != 0; });
}

bool is_sha1(std::string_view text) { return text.size() == 40 && is_hex(text); }

bool is_sha256(std::string_view text) { return text.size() == 64 && is_hex(text); }

}  // namespace moat::hub
