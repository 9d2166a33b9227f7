#include "backend/gpu/portable/linear_output.h"
#include "backend/gpu/portable/portable_ops.h"
#include "backend/gpu/portable/tile_product.h"

namespace moat::gpu {
namespace {

constexpr int kFewRows = 8;
constexpr int kFewRowsWarps = 4;

// A warp streams one row of the weights, and finds the input in the cache.
__global__ void few_rows_kernel(LinearArgs args) {
  begin_kernel();
  const int weight_row = blockIdx.x * kFewRowsWarps + warp_index();
  if (weight_row >= args.weight.rows) return;
  float sums[kFewRows] = {};
#pragma unroll 4
  for (int column = lane_index() * kVectorValues; column < args.input.cols; column += kWarpSize * kVectorValues) {
    const Float8 weight = unpack_bf16(load_streaming(&args.weight.at(weight_row, column)));
#pragma unroll
    for (int row = 0; row < kFewRows; ++row) {
      if (row < args.input.rows) sums[row] = dot(weight, load_float8(&args.input.at(row, column)), sums[row]);
    }
  }
#pragma unroll
  for (int row = 0; row < kFewRows; ++row) {
    if (row >= args.input.rows) break;
    const float sum = warp_sum(sums[row]);
    if (lane_index() == 0) store_product(args, row, weight_row, sum);
  }
}

__global__ void tiled_kernel(LinearArgs args) {
  begin_kernel();
  const int first_input = blockIdx.x * kProductTile;
  const int first_weight = blockIdx.y * kProductTile;
  const auto loader = [](Matrix<const Bf16> matrix, int row) {
    return [=](int column) { return row < matrix.rows ? load_float8(&matrix.at(row, column)) : Float8{}; };
  };
  const ProductPatch patch =
      tile_product(args.input.rows - first_input, args.input.cols, loader(args.input, first_input + fetched_tile_row()),
                   loader(args.weight, first_weight + fetched_tile_row()));
#pragma unroll
  for (int i = 0; i < kProductPatch; ++i) {
#pragma unroll
    for (int j = 0; j < kProductPatch; ++j) {
      const int row = first_input + ProductPatch::first_input() + i;
      const int column = first_weight + ProductPatch::first_weight() + j;
      if (row < args.input.rows && column < args.weight.rows) store_product(args, row, column, patch.sums[i][j]);
    }
  }
}

}  // namespace

void PortableOps::linear(const LinearArgs& args) {
  note_kernel("linear", "portable");
  if (args.input.rows <= kFewRows) {
    const LaunchShape shape{.grid = {ceil_div(args.weight.rows, kFewRowsWarps)}, .block = {kFewRowsWarps * kWarpSize}};
    launch(gpu(), few_rows_kernel, shape, args);
  } else {
    const Extent tiles{ceil_div(args.input.rows, kProductTile), ceil_div(args.weight.rows, kProductTile)};
    launch(gpu(), tiled_kernel, {.grid = tiles, .block = {kProductThreads}}, args);
  }
}

}  // namespace moat::gpu
