#pragma once

#include <algorithm>
#include <span>
#include <vector>

#include "base/matrix.h"
#include "ops/cache_array.h"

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

  // An array of pages or states, which is then part of every cached prefix.
  template <typename T>
  T* cache_array(int32_t items, int64_t item_values, bool is_striped = false) {
    T* data = array<T>(items * item_values);
    cache_arrays_.push_back(
        {reinterpret_cast<std::byte*>(data), static_cast<int32_t>(item_values * sizeof(T)), is_striped});
    return data;
  }
  std::span<const CacheArray> cache_arrays() const { return cache_arrays_; }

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
  std::vector<CacheArray> cache_arrays_;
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
