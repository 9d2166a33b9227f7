#pragma once

#include <algorithm>

#include "base/matrix.h"

namespace moat {

// Hands out consecutive, aligned parts of one allocation. Without memory it hands out addresses that must not be used,
// and so measures a layout with the very code that makes it.
class Arena {
 public:
  Arena() = default;
  explicit Arena(std::byte* memory) : base_(reinterpret_cast<uintptr_t>(memory)) {}

  template <typename T>
  T* array(int64_t count) {
    const int64_t offset = round_up(next_, kAlignment);
    next_ = offset + count * static_cast<int64_t>(sizeof(T));
    bytes_ = std::max(bytes_, next_);
    return reinterpret_cast<T*>(base_ + offset);
  }

  // Absent if it has no columns.
  template <typename T>
  Matrix<T> matrix(int32_t rows, int32_t cols) {
    return cols == 0 ? Matrix<T>{} : dense_matrix(array<T>(int64_t{rows} * cols), rows, cols);
  }

  // What `make` takes is also handed out by the next call, for parts that are never in use at the same time.
  template <typename Make>
  auto overlay(Make make) {
    const int64_t start = next_;
    auto made = make();
    next_ = start;
    return made;
  }
  void end_overlays() { next_ = bytes_; }

  int64_t bytes() const { return bytes_; }

 private:
  static constexpr int64_t kAlignment = 256;

  uintptr_t base_ = kAlignment;
  int64_t next_ = 0;
  int64_t bytes_ = 0;
};

// A rank's memory, by what it is for.
struct Arenas {
  Arena weights;
  Arena draft_weights;
  Arena pages;
  Arena states;
  Arena workspace;
};

}  // namespace moat
