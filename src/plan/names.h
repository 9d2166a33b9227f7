#pragma once

#include <algorithm>
#include <string>
#include <string_view>

#include "text/csv.h"

namespace moat::plan {

// Names match whatever their case and punctuation: "Kimi-K3" and "kimi k3" are both kimik3.
inline std::string name_key(std::string_view name) {
  std::string key = CsvTable::column_key(name);
  std::erase(key, '_');
  return key;
}

inline bool mentions(std::string_view text, std::string_view name) {
  return name_key(text).find(name_key(name)) != std::string::npos;
}

}  // namespace moat::plan
