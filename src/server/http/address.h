#pragma once

#include <string_view>

namespace moat::http {

// "[::1]:80" gives "::1", and "name:80" gives "name".
std::string_view host_of(std::string_view authority);

// Whether a name or an address can only mean this machine. Nothing is looked up.
bool is_loopback(std::string_view host);

}  // namespace moat::http
