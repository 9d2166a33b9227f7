#include "backend/gpu/cuda/spread_sums.h"
#include "backend/gpu/portable/linear_output.h"

namespace moat::gpu {
namespace {

constexpr int kThreads = 256;
constexpr int kThreadSums = 4;

__global__ void spread_kernel(StackedProducts products, Matrix<const float> sums, int first_row) {
  begin_kernel();
  const int first = blockIdx.y * kThreads * kThreadSums + threadIdx.x;
  float values[kThreadSums];
#pragma unroll
  for (int i = 0; i < kThreadSums; ++i) values[i] = sums.at(blockIdx.x, min(first + i * kThreads, sums.cols - 1));
#pragma unroll
  for (int i = 0; i < kThreadSums; ++i) {
    products.at_output(first + i * kThreads, [&](const LinearArgs& product, int column) {
      store_product(product, first_row + blockIdx.x, column, values[i]);
    });
  }
}

}  // namespace

void spread_sums(const Gpu& gpu, const StackedProducts& products, Matrix<const float> sums, int32_t first_row) {
  const LaunchShape shape{.grid = {sums.rows, ceil_div(sums.cols, kThreads * kThreadSums)}, .block = {kThreads}};
  launch(gpu, spread_kernel, shape, products, sums, first_row);
}

}  // namespace moat::gpu
