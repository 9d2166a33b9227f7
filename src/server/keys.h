#pragma once

#include <filesystem>
#include <optional>

#include "server/service_options.h"

namespace moat {

// Where the user has put keys.
struct KeySources {
  std::vector<std::string> keys;
  std::optional<std::filesystem::path> file;  // a key on each line
  std::optional<std::string> operator_key;
};

// Fills in the keys of `access`. MOAT_API_KEY and MOAT_ADMIN_API_KEY stand in for what is not given. A source with no
// usable key throws an InputError, since it would leave the server open. No message quotes a key.
void read_keys(const KeySources& sources, AccessOptions& access);

}  // namespace moat
