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
void compute_task(const Kernels& kernels, const LinearArgs& product, PreparedRows inputs, int32_t first_row,
                  int32_t first_column, int32_t most_columns) {
  const int32_t columns = std::min(most_columns, product.weight.rows - first_column);
  TaskSums<kColumns, kRows> room;
  const Matrix<float> sums = room.matrix(inputs.size());
  kernels.multiply(inputs, product.weight.row_range(first_column, columns), sums);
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
  std::array<ColumnSplit, kMaxSharedInputLinears> splits;
  int32_t tasks_per_block = 0;
  double weights = 0;
  for (size_t i = 0; i < products.size(); ++i) {
    splits.at(i) = split_columns(products[i], pool_.threads());
    tasks_per_block += splits[i].tasks;
    weights += 1.0 * products[i].weight.rows * input.cols;
  }
  const auto compute = input.rows <= kStreamingRows ? compute_task<kMaxStreamedColumns, kStreamingRows>
                                                    : compute_task<kTaskColumns, kMaxTaskRows>;
  const auto pass_rows = static_cast<int32_t>(
      std::min<int64_t>(std::ssize(all_scratch()) / 2 / kernels_.prepared_row_bytes(input.cols), input.rows));

  for (int32_t first = 0; first < input.rows; first += pass_rows) {
    const int32_t rows = std::min(pass_rows, input.rows - first);
    Arena arena(all_scratch());
    const PreparedRows inputs = prepare_rows(kernels_, pool_, input.row_range(first, rows), arena);
    const int32_t blocks = ceil_div(rows, task_rows(kernels_, input.cols));
    pool_.for_each(blocks * tasks_per_block, {2 * weights, 2 * weights * rows}, [&](int32_t task) {
      const int64_t block = task / tasks_per_block;
      const auto top = static_cast<int32_t>(rows * block / blocks);
      const auto bottom = static_cast<int32_t>(rows * (block + 1) / blocks);
      int32_t column_task = task % tasks_per_block;
      size_t i = 0;
      while (column_task >= splits[i].tasks) column_task -= splits[i++].tasks;
      compute(kernels_, products[i], inputs.subspan(top, bottom - top), first + top, column_task * splits[i].columns,
              splits[i].columns);
    });
  }
}

}  // namespace moat::cpu
