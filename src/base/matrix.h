#pragma once

#include <type_traits>

#include "base/types.h"

namespace moat {

// A view of row-major values on some device. It owns nothing, and an empty one stands for an absent argument.
template <typename T>
struct Matrix {
  T* data = nullptr;
  int32_t rows = 0;
  int32_t cols = 0;
  int64_t stride = 0;  // elements from one row to the next

  MOAT_HOST_DEVICE explicit operator bool() const { return data != nullptr; }
  MOAT_HOST_DEVICE T* row(int64_t index) const { return data + index * stride; }
  MOAT_HOST_DEVICE T& at(int64_t row_index, int64_t column) const { return row(row_index)[column]; }

  MOAT_HOST_DEVICE Matrix row_range(int32_t first, int32_t count) const { return {row(first), count, cols, stride}; }
  MOAT_HOST_DEVICE Matrix column_range(int32_t first, int32_t count) const {
    return {data + first, rows, count, stride};
  }
  MOAT_HOST_DEVICE Matrix top(int32_t count) const { return row_range(0, count); }

  // Rows first, first + step, and so on.
  MOAT_HOST_DEVICE Matrix every_nth_row(int32_t first, int32_t step) const {
    return {row(first), ceil_div(rows - first, step), cols, stride * step};
  }

  template <typename U, typename = std::enable_if_t<std::is_same_v<U, const T> && !std::is_const_v<T>>>
  MOAT_HOST_DEVICE operator Matrix<U>() const {
    return {data, rows, cols, stride};
  }
};

template <typename T>
MOAT_HOST_DEVICE Matrix<T> dense_matrix(T* data, int32_t rows, int32_t cols) {
  return {data, rows, cols, cols};
}

}  // namespace moat
