#include "server/keys.h"

#include <algorithm>
#include <cstdlib>
#include <fstream>

#include "base/error.h"

namespace moat {
namespace {

std::string_view trimmed(std::string_view text) {
  constexpr std::string_view kSpaces = " \t\r\n";
  constexpr std::string_view kByteOrderMark = "\xef\xbb\xbf";
  if (text.starts_with(kByteOrderMark)) text.remove_prefix(kByteOrderMark.size());
  text.remove_prefix(std::min(text.find_first_not_of(kSpaces), text.size()));
  return text.substr(0, text.find_last_not_of(kSpaces) + 1);
}

std::string checked_key(std::string_view text, std::string_view source) {
  const std::string_view key = trimmed(text);
  require(!key.empty(), "{} is empty; give a key, or leave it out", source);
  require(std::ranges::all_of(key, [](char letter) { return letter > ' ' && letter <= '~'; }),
          "{} must be printable ASCII with no spaces, so that a header can carry it", source);
  return std::string(key);
}

// The path is not quoted either: a key is easily given to the wrong flag.
void read_key_file(const std::filesystem::path& path, std::vector<std::string>& keys) {
  std::ifstream file(path);
  require(file.is_open(), "cannot open the file that --api-key-file names");
  const size_t before = keys.size();
  int number = 1;
  for (std::string line; std::getline(file, line); ++number) {
    if (trimmed(line).empty() || trimmed(line).starts_with('#')) continue;
    keys.push_back(checked_key(line, fmt::format("line {} of --api-key-file", number)));
  }
  require(keys.size() > before, "the file that --api-key-file names holds no key; write one on each line");
}

}  // namespace

void read_keys(const KeySources& sources, AccessOptions& access) {
  for (const std::string& key : sources.keys) access.client_keys.push_back(checked_key(key, "--api-key"));
  if (sources.file) read_key_file(*sources.file, access.client_keys);
  if (const char* key = std::getenv("MOAT_API_KEY"); key != nullptr && access.client_keys.empty()) {
    access.client_keys.push_back(checked_key(key, "MOAT_API_KEY"));
  }
  if (sources.operator_key) {
    access.operator_key = checked_key(*sources.operator_key, "--admin-api-key");
  } else if (const char* key = std::getenv("MOAT_ADMIN_API_KEY")) {
    access.operator_key = checked_key(key, "MOAT_ADMIN_API_KEY");
  }
}

}  // namespace moat
