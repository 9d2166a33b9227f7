#pragma once

#include "backend/gpu/cuda/ptx.h"
#include "backend/gpu/portable/attention_math.h"

// The operands of mma_bf16, as attention kernels load them. A band is the 16 rows of one product.
namespace moat::gpu {

inline constexpr int kBandRows = 16;

// A lane holds columns fragment_column() and the next of rows fragment_row(0) and fragment_row(1) of a sum.
__device__ __forceinline__ int fragment_row(int half) { return lane_index() / 4 + 8 * half; }
__device__ __forceinline__ int fragment_column() { return lane_index() % 4 * 2; }

// Rows in shared memory are one vector longer than their values, which spreads ldmatrix over all banks.
MOAT_HOST_DEVICE constexpr int padded(int columns) { return columns + kVectorValues; }

// These read the 16 x 16 values whose first is `corner`, in rows that are `pitch` values apart.
__device__ __forceinline__ void load_a(uint32_t (&a)[4], const Bf16* corner, int pitch) {
  ldmatrix(a, corner + lane_index() % 16 * pitch + lane_index() / 16 * 8);
}
// Two b operands, from rows that each hold one column of b.
__device__ __forceinline__ void load_keys(uint32_t (&b)[4], const Bf16* corner, int pitch) {
  ldmatrix(b, corner + (lane_index() % 8 + lane_index() / 16 * 8) * pitch + lane_index() / 8 % 2 * 8);
}
// Two b operands, from rows that each hold one row of b.
__device__ __forceinline__ void load_values(uint32_t (&b)[4], const Bf16* corner, int pitch) {
  ldmatrix_transposed(b, corner + lane_index() % 16 * pitch + lane_index() / 16 * 8);
}

// Adds a 16 x 16 product to the sums `2 * pair` and the next.
template <int kSums>
__device__ __forceinline__ void mma_pair(float (&sums)[kSums][4], int pair, const uint32_t (&a)[4],
                                         const uint32_t (&b)[4]) {
  mma_bf16(sums[2 * pair], a, b[0], b[1]);
  mma_bf16(sums[2 * pair + 1], a, b[2], b[3]);
}

// Gives a ResultWriter one of a lane's two rows of some products' sums.
template <typename Writer, int kSums>
__device__ __forceinline__ void store_row(const Writer& writer, int first_column, const float (&sums)[kSums][4],
                                          int half, float scale = 1) {
#pragma unroll
  for (int n = 0; n < kSums; ++n) {
    writer.store(first_column + 8 * n + fragment_column(), sums[n][2 * half] * scale, sums[n][2 * half + 1] * scale);
  }
}

}  // namespace moat::gpu
