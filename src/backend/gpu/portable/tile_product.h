#pragma once

#include "backend/gpu/portable/kernel.h"

// A block's product of two tiles in plain fp32 arithmetic, for GPUs whose matrix instructions have no kernel here.
// Both tiles pass through shared memory transposed, so that a thread reads its four rows of each as one vector.
namespace moat::gpu {

inline constexpr int kProductTile = 64;
inline constexpr int kProductThreads = 256;
inline constexpr int kProductPatch = 4;

// A thread's share: sums[i][j] belongs to input row first_input() + i and weight row first_weight() + j.
struct ProductPatch {
  float sums[kProductPatch][kProductPatch];

  __device__ static int first_input() { return threadIdx.x / (kProductTile / kProductPatch) * kProductPatch; }
  __device__ static int first_weight() { return threadIdx.x % (kProductTile / kProductPatch) * kProductPatch; }
};

// The row of each tile that this thread fetches.
__device__ inline int fetched_tile_row() { return threadIdx.x % kProductTile; }

// The loaders give the Float8 at a column of that row, or zeros if there is no such row.
template <typename LoadInput, typename LoadWeight>
__device__ ProductPatch tile_product(int input_rows, int columns, LoadInput load_input, LoadWeight load_weight) {
  constexpr int kStepColumns = kProductThreads / kProductTile * kVectorValues;
  struct alignas(16) Patch {
    float values[kProductPatch];
  };
  __shared__ Patch inputs[kStepColumns][kProductTile / kProductPatch];
  __shared__ Patch weights[kStepColumns][kProductTile / kProductPatch];

  const int row = fetched_tile_row();
  const int offset = threadIdx.x / kProductTile * kVectorValues;
  ProductPatch patch{};
  for (int first = 0; first < columns; first += kStepColumns) {
    const bool is_inside = first + offset < columns;
    const Float8 input = is_inside ? load_input(first + offset) : Float8{};
    const Float8 weight = is_inside ? load_weight(first + offset) : Float8{};
    __syncthreads();
#pragma unroll
    for (int i = 0; i < kVectorValues; ++i) {
      inputs[offset + i][row / kProductPatch].values[row % kProductPatch] = input[i];
      weights[offset + i][row / kProductPatch].values[row % kProductPatch] = weight[i];
    }
    __syncthreads();
    if (ProductPatch::first_input() >= input_rows) continue;
#pragma unroll 8
    for (int column = 0; column < kStepColumns; ++column) {
      const Patch left = inputs[column][ProductPatch::first_input() / kProductPatch];
      const Patch right = weights[column][ProductPatch::first_weight() / kProductPatch];
#pragma unroll
      for (int i = 0; i < kProductPatch; ++i) {
#pragma unroll
        for (int j = 0; j < kProductPatch; ++j) patch.sums[i][j] += left.values[i] * right.values[j];
      }
    }
  }
  return patch;
}

}  // namespace moat::gpu
