#pragma once

#include <cstring>
#include <string>
#include <string_view>
#include <type_traits>

#include "base/error.h"
#include "ops/cluster.h"

// Values as messages. Every rank runs the same program, so their bytes need no encoding.
namespace moat::cluster {

inline Message to_message(std::span<const std::byte> bytes) { return {bytes.begin(), bytes.end()}; }

inline Message text_message(std::string_view text) { return to_message(std::as_bytes(std::span(text))); }

inline std::string text_of(const Message& message) {
  return {reinterpret_cast<const char*>(message.data()), message.size()};
}

// Ranks that disagree on a size have lost step with each other.
inline void ensure_size(const Message& message, size_t bytes) {
  ensure(message.size() == bytes,
         "another rank sent {} bytes where {} were due; all must run one build with the same flags", message.size(),
         bytes);
}

template <typename T>
  requires std::is_trivially_copyable_v<T>
Message value_message(const T& value) {
  return to_message(std::as_bytes(std::span(&value, 1)));
}

template <typename T>
T value_of(const Message& message) {
  ensure_size(message, sizeof(T));
  T value;
  std::memcpy(&value, message.data(), sizeof(T));
  return value;
}

}  // namespace moat::cluster
