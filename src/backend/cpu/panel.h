#pragma once

#include "backend/cpu/arena.h"
#include "backend/cpu/cpu_ops.h"

// What the ops that take products share.
namespace moat::cpu {

// A panel, and where its rows come from.
struct PanelJob {
  const PanelFormat* format = nullptr;
  const Bf16* const* rows = nullptr;
  Panel panel;
};

// The panels are equally wide.
void fill_panels(ThreadPool& pool, std::span<const PanelJob> jobs);

// The most rows of this width that a panel should have.
int32_t most_panel_rows(const PanelFormat& format, int32_t cols);

// A panel on the stack, for Kernels::small_product.
template <int32_t kRows, int32_t kColumns>
class SmallPanel {
 public:
  Panel fill(const Kernels& kernels, std::span<const Bf16* const> rows, int32_t cols) {
    const Panel panel{data_, static_cast<int32_t>(rows.size()), cols};
    kernels.small_product.format.fill(rows.data(), 0, cols, panel);
    return panel;
  }

 private:
  alignas(64) std::byte data_[kRows * (kColumns * sizeof(float) + 64)];
};

// Room for one task's sums.
template <int32_t kColumns, int32_t kRows = kMaxPanelRows>
class TaskSums {
 public:
  Matrix<float> matrix(int32_t rows) { return {values_, rows, kColumns, kStride}; }

 private:
  static constexpr int32_t kStride = kColumns + 16;  // so that a column does not fall in a few cache sets
  alignas(64) float values_[kRows * kStride];
};

}  // namespace moat::cpu
