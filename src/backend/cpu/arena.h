#pragma once

#include <span>

#include "base/error.h"
#include "base/matrix.h"

namespace moat::cpu {

// Hands out parts of an op's scratch memory, each on cache lines of its own.
class Arena {
 public:
  explicit Arena(std::span<std::byte> memory) : free_(memory) {}

  template <typename T>
  T* take(int64_t count) {
    const int64_t bytes = round_up(count * int64_t{sizeof(T)}, 64);
    ensure(bytes <= free_bytes(), "an op needs {} more bytes of scratch memory", bytes - free_bytes());
    T* data = reinterpret_cast<T*>(free_.data());
    free_ = free_.subspan(bytes);
    return data;
  }

  template <typename T>
  Matrix<T> take_matrix(int32_t rows, int64_t cols) {
    return dense_matrix(take<T>(rows * cols), rows, static_cast<int32_t>(cols));
  }

  int64_t free_bytes() const { return std::ssize(free_); }

 private:
  std::span<std::byte> free_;
};

}  // namespace moat::cpu
