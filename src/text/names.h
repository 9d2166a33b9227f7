#pragma once

#include <string>
#include <string_view>

namespace moat {

// Names match whatever their case and punctuation: "Kimi-K3" and "kimi k3" are both kimik3.
std::string name_key(std::string_view name);

// Also without the maker and the packaging: "NVIDIA H100 80GB HBM3" is h100.
std::string gpu_key(std::string_view name);

// By their keys.
bool mentions(std::string_view text, std::string_view name);

}  // namespace moat
