#include "backend/cpu/panel.h"

namespace moat::cpu {
namespace {

void compute_task(const Kernels &kernels, const LinearArgs &product,
                  PreparedRows inputs, int32_t first_row,
                  int32_t first_column) {
  const int32_t columns =
      std::min(kTaskColumns, product.weight.rows - first_column);
  TaskSums<kTaskColumns> room;
  const Matrix<float> sums = room.matrix(inputs.size());
  kernels.multiply(inputs, product.weight.row_range(first_column, columns),
                   sums);
  for (int32_t row = 0; row < sums.rows; ++row) {
    float *values = sums.row(row);
    const auto add_earlier = [&](const auto *out) {
      for (int32_t i = 0; product.accumulate && i < columns; ++i)
        values[i] += to_float(out[i]);
    };
    if (product.out) {
      Bf16 *out = &product.out.at(first_row + row, first_column);
      add_earlier(out);
      kernels.narrow(values, columns, out);
    } else {
      float *out = &product.out_f32.at(first_row + row, first_column);
      add_earlier(out);
      std::copy_n(values, columns, out);
    }
  }
}

int32_t column_tasks(const LinearArgs &product) {
  return ceil_div(product.weight.rows, kTaskColumns);
}

} // namespace

void CpuOps::linears(std::span<const LinearArgs> products) {
  note("linear");
  const Matrix<const Bf16> input = products.front().input;
  int32_t tasks_per_block = 0;
  for (const LinearArgs &product : products)
    tasks_per_block += column_tasks(product);
  const double weights = 1.0 * tasks_per_block * kTaskColumns * input.cols;
  const int32_t most_rows = task_rows(kernels_, input.cols);
  const auto pass_rows = static_cast<int32_t>(std::min<int64_t>(
      std::ssize(all_scratch()) / 2 / kernels_.prepared_row_bytes(input.cols),
      input.rows));

  for (int32_t first = 0; first < input.rows; first += pass_rows) {
    const int32_t rows = std::min(pass_rows, input.rows - first);
    Arena arena(all_scratch());
    const PreparedRows inputs =
        prepare_rows(kernels_, pool_, input.row_range(first, rows), arena);
    const int32_t blocks = ceil_div(rows, most_rows);
    pool_.for_each(
        blocks * tasks_per_block, {2 * weights, 2 * weights * rows},
        [&](int32_t task) {
          const int64_t block = task / tasks_per_block;
          const auto top = static_cast<int32_t>(rows * block / blocks);
          const auto bottom = static_cast<int32_t>(rows * (block + 1) / blocks);
          int32_t column_task = task % tasks_per_block;
          const LinearArgs *product = products.data();
          while (column_task >= column_tasks(*product))
            column_task -= column_tasks(*product++);
          compute_task(kernels_, *product, inputs.subspan(top, bottom - top),
                       first + top, column_task * kTaskColumns);
        });
  }
}

} // namespace moat::cpu
