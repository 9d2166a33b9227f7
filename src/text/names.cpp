#include "text/names.h"

#include <cctype>

namespace moat {

std::string name_key(std::string_view name) {
  std::string key;
  for (const unsigned char c : name) {
    if (std::isalnum(c) != 0 || c >= 0x80) key += static_cast<char>(std::tolower(c));
  }
  return key;
}

std::string gpu_key(std::string_view name) {
  std::string key = name_key(name);
  for (const std::string_view word :
       {"nvidia", "amd", "instinct", "sxm5", "sxm", "nvl72", "80gb", "141gb", "hbm3e", "hbm3"}) {
    if (const size_t at = key.find(word); at != std::string::npos) key.erase(at, word.size());
  }
  return key;
}

bool mentions(std::string_view text, std::string_view name) {
  return name_key(text).find(name_key(name)) != std::string::npos;
}

}  // namespace moat
