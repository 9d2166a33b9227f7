#pragma once

#include "backend/cpu/arena.h"
#include "backend/cpu/cpu_ops.h"

// What the ops that take products share.
namespace moat::cpu {

// Prepares every row of `input`, and gives where each is.
PreparedRows prepare_rows(const Kernels& kernels, ThreadPool& pool, Matrix<const Bf16> input, Arena& arena);

// The most rows of this width that a task should take.
int32_t task_rows(const Kernels& kernels, int32_t width);

// Room for one task's sums.
template <int32_t kColumns, int32_t kRows = kMaxTaskRows>
class TaskSums {
 public:
  Matrix<float> matrix(size_t rows) { return {values_, static_cast<int32_t>(rows), kColumns, kStride}; }

 private:
  static constexpr int32_t kStride = kColumns + 16;  // so that a column does not fall in a few cache sets
  alignas(64) float values_[kRows * kStride];
};

}  // namespace moat::cpu
