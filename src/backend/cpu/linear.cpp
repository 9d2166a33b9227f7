#include "backend/cpu/panel.h"

namespace moat::cpu {
namespace {

constexpr int32_t kMaxStreamedColumns = 1024;
constexpr int32_t kStreamedTaskBytes = kMiB;

// How one product's columns are shared among tasks.
struct ColumnSplit {
  int32_t columns = 0;
  int32_t tasks = 0;
};

// A few rows get wide tasks, as many for each thread.
ColumnSplit split_columns(const LinearArgs& product, int threads) {
  const int32_t outputs = product.weight.rows;
  int32_t columns = kTaskColumns;
  if (product.input.rows <= kStreamingRows) {
    const int32_t widest =
        std::clamp(kStreamedTaskBytes / (2 * product.weight.cols), kTaskColumns, kMaxStreamedColumns);
    columns = round_up(ceil_div(outputs, round_up(ceil_div(outputs, widest), threads)), kTaskColumns / 2);
  }
  return {columns, ceil_div(outputs, columns)};
}

template <int32_t kColumns, int32_t kRows>
void compute_task(const Kernels& kernels, const LinearArgs& product, Panel inputs, int32_t first_row,
                  int32_t first_column, int32_t most_columns) {
  const int32_t columns = std::min(most_columns, product.weight.rows - first_column);
  TaskSums<kColumns, kRows> room;
  const Matrix<float> sums = room.matrix(inputs.rows);
  kernels.product.multiply(inputs, product.weight.row_range(first_column, columns), sums);
  for (int32_t row = 0; row < sums.rows; ++row) {
    float* values = sums.row(row);
    const auto add_earlier = [&](const auto* out) {
      for (int32_t i = 0; product.accumulate && i < columns; ++i) values[i] += to_float(out[i]);
    };
    if (product.out) {
      Bf16* out = &product.out.at(first_row + row, first_column);
      add_earlier(out);
      kernels.narrow(values, columns, out);
    } else {
      float* out = &product.out_f32.at(first_row + row, first_column);
      add_earlier(out);
      std::copy_n(values, columns, out);
    }
  }
}

}  // namespace

void CpuOps::linears(std::span<const LinearArgs> products) {
  note("linear");
  const Matrix<const Bf16> input = products.front().input;
  if (input.rows == 0) return;
  std::array<ColumnSplit, kMaxSharedInputLinears> splits;
  int32_t tasks_per_block = 0;
  double weights = 0;
  for (size_t i = 0; i < products.size(); ++i) {
    splits.at(i) = split_columns(products[i], pool_.threads());
    tasks_per_block += splits[i].tasks;
    weights += 1.0 * products[i].weight.rows * input.cols;
  }
  const auto compute = input.rows <= kStreamingRows ? compute_task<kMaxStreamedColumns, kStreamingRows>
                                                    : compute_task<kTaskColumns, kMaxPanelRows>;
  const PanelFormat& format = kernels_.product.format;
  const int32_t panel_rows =
      round_up(ceil_div(input.rows, ceil_div(input.rows, most_panel_rows(format, input.cols))), format.tile_rows);
  const int64_t panel_bytes = format.bytes(std::min(panel_rows, input.rows), input.cols);
  constexpr int64_t kListBytes = sizeof(PanelJob) + kMaxPanelRows * sizeof(void*) + 128;
  const int64_t pass_panels = std::max<int64_t>(std::ssize(all_scratch()) / (panel_bytes + kListBytes), 1);
  const auto pass_rows = static_cast<int32_t>(std::min<int64_t>(pass_panels * panel_rows, input.rows));

  for (int32_t first = 0; first < input.rows; first += pass_rows) {
    const int32_t rows = std::min(pass_rows, input.rows - first);
    const int32_t panels = ceil_div(rows, panel_rows);
    Arena arena(all_scratch());
    auto* sources = arena.take<const Bf16*>(rows);
    auto* jobs = arena.take<PanelJob>(panels);
    for (int32_t row = 0; row < rows; ++row) sources[row] = input.row(first + row);
    for (int32_t i = 0, top = 0; i < panels; ++i, top += panel_rows) {
      jobs[i] = {
          &format, sources + top, {arena.take<std::byte>(panel_bytes), std::min(panel_rows, rows - top), input.cols}};
    }
    fill_panels(pool_, std::span(jobs, panels));
    pool_.for_each(panels * tasks_per_block, {2 * weights, 2 * weights * rows}, [&](int32_t task) {
      const int32_t block = task / tasks_per_block;
      int32_t column_task = task % tasks_per_block;
      size_t i = 0;
      while (column_task >= splits[i].tasks) column_task -= splits[i++].tasks;
      compute(kernels_, products[i], jobs[block].panel, first + block * panel_rows, column_task * splits[i].columns,
              splits[i].columns);
    });
  }
}

}  // namespace moat::cpu
