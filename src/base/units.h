#pragma once

#include <cstdint>
#include <string>

namespace moat {

// As in "512 B" or "14.4 GiB".
std::string format_bytes(int64_t bytes);

}  // namespace moat
