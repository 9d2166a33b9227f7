#pragma once

#include <string>
#include <string_view>
#include <vector>

// A YAML mapping of flags' names to their values, as SGLang and vLLM take it.
namespace moat {

struct ConfigEntry {
  std::string flag;                 // in moat's spelling, with its dashes
  std::vector<std::string> values;  // one, unless a list was given
  std::string place;                // as in "moat.yaml, line 3"
};

// Both throw an InputError that names the line, and never quotes a value that may be a key. Each flag comes once.
std::vector<ConfigEntry> parse_config_entries(std::string_view text, const std::string& source,
                                              std::vector<std::string>& warnings);
std::vector<ConfigEntry> read_config_entries(const std::string& path, std::vector<std::string>& warnings);

}  // namespace moat
