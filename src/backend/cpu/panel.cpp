#include "backend/cpu/panel.h"

namespace moat::cpu {

PreparedRows prepare_rows(const Kernels& kernels, ThreadPool& pool, Matrix<const Bf16> input, Arena& arena) {
  const Matrix<std::byte> panel = arena.take_matrix<std::byte>(input.rows, kernels.prepared_row_bytes(input.cols));
  auto* rows = arena.take<const std::byte*>(input.rows);
  pool.for_each(input.rows, {.bytes = 1.0 * panel.rows * panel.cols}, [&](int32_t row) {
    kernels.prepare(input.row(row), input.cols, panel.row(row));
    rows[row] = panel.row(row);
  });
  return {rows, static_cast<size_t>(input.rows)};
}

int32_t task_rows(const Kernels& kernels, int32_t width) {
  constexpr int64_t kPanelBytes = 512 * kKiB;
  constexpr int64_t kTileRows = 6;
  const int64_t rows = kPanelBytes / kernels.prepared_row_bytes(width) / kTileRows * kTileRows;
  return static_cast<int32_t>(std::clamp<int64_t>(rows, 3 * kTileRows, kMaxTaskRows));
}

}  // namespace moat::cpu
