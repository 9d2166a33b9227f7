#pragma once

#include <array>
#include <cstddef>
#include <initializer_list>
#include <span>
#include <type_traits>

namespace moat {

using Digest = std::array<std::byte, 32>;

// Of the parts, one after another.
Digest sha256(std::initializer_list<std::span<const std::byte>> parts);

// Of a value with no padding, to hash or store it.
template <typename T>
std::span<const std::byte> bytes_of(const T& value) {
  static_assert(std::has_unique_object_representations_v<T>);
  return std::as_bytes(std::span(&value, 1));
}

template <typename T>
std::span<std::byte> writable_bytes_of(T& value) {
  static_assert(std::has_unique_object_representations_v<T>);
  return std::as_writable_bytes(std::span(&value, 1));
}

}  // namespace moat
