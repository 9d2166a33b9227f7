#pragma once

#include <array>
#include <cstddef>
#include <initializer_list>
#include <span>

namespace moat {

using Digest = std::array<std::byte, 32>;

// Of the parts, one after another.
Digest sha256(std::initializer_list<std::span<const std::byte>> parts);

}  // namespace moat
