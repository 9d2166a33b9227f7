#pragma once

#include <algorithm>

#include "backend/gpu/portable/kernel.h"
#include "ops/sampling.h"

// Sampling kernels cut a row of logits into slices, so that even one row fills the chip. Slices have a fixed size, so a
// row's result does not depend on how many other rows there are.
namespace moat::gpu::sampling {

inline constexpr int kSliceThreads = 256;
inline constexpr int kThreadVectors = 4;
inline constexpr int kThreadLogits = 4 * kThreadVectors;
inline constexpr int kSliceLogits = kSliceThreads * kThreadLogits;

MOAT_HOST_DEVICE inline int32_t slice_count(Matrix<const float> logits) { return ceil_div(logits.cols, kSliceLogits); }

// Blocks by [row][lane of slices]. With many rows a block takes several slices, so a row with nothing to do costs
// little.
inline LaunchShape slice_launch(const Gpu& gpu, Matrix<const float> logits) {
  const int32_t blocks = std::min(slice_count(logits), ceil_div(32 * gpu.sm_count, std::max(logits.rows, 1)));
  return {.grid = {logits.rows, blocks}, .block = {kSliceThreads}};
}

template <typename Visit>
__device__ __forceinline__ void for_own_slices(Matrix<const float> logits, Visit visit) {
  for (int slice = static_cast<int>(blockIdx.y); slice < slice_count(logits); slice += static_cast<int>(gridDim.y)) {
    visit(slice);
  }
}

// The token of this thread's ith value.
__device__ __forceinline__ TokenId slice_token(int slice, int i) {
  return slice * kSliceLogits + 4 * (i / 4 * kSliceThreads + static_cast<int>(threadIdx.x)) + i % 4;
}

// Values `first` to `first + 3` of a row of `count`, with minus infinity past its end.
__device__ __forceinline__ void load_logits(const float* row, int count, int first, float* out) {
  float4 v = {-INFINITY, -INFINITY, -INFINITY, -INFINITY};
  if (first + 4 <= count) {
    v = *reinterpret_cast<const float4*>(row + first);
  } else if (first < count) {
    v.x = row[first];
    if (first + 1 < count) v.y = row[first + 1];
    if (first + 2 < count) v.z = row[first + 2];
  }
  out[0] = v.x;
  out[1] = v.y;
  out[2] = v.z;
  out[3] = v.w;
}

// This thread's part of a slice of its block's row.
struct Slice {
  float values[kThreadLogits];

  __device__ __forceinline__ Slice(Matrix<const float> logits, int slice) {
#pragma unroll
    for (int i = 0; i < kThreadLogits; i += 4) {
      load_logits(logits.row(blockIdx.x), logits.cols, slice_token(slice, i), values + i);
    }
  }

  __device__ __forceinline__ float largest(int first = 0, int count = kThreadLogits) const {
    float result = -INFINITY;
#pragma unroll
    for (int i = 0; i < count; ++i) result = fmaxf(result, values[first + i]);
    return result;
  }
};

// Unsigned keys that sort as the floats do, with no gaps, and with the two zeros as one.
inline constexpr uint32_t kZeroKey = 0x80000000U;
__device__ __forceinline__ uint32_t order_key(float value) {
  const uint32_t bits = __float_as_uint(value);
  return bits >= kZeroKey ? 0U - bits : bits + kZeroKey;
}
__device__ __forceinline__ float key_value(uint32_t key) {
  return __uint_as_float(key >= kZeroKey ? key - kZeroKey : 0U - key);
}

// The largest of these has the best merit, and on a tie the lowest index. All are above 0.
using Ranked = unsigned long long;
__device__ __forceinline__ Ranked ranked(float merit, int32_t index) {
  return Ranked{order_key(merit)} << 32 | ~static_cast<uint32_t>(index);
}
__device__ __forceinline__ float ranked_merit(Ranked entry) { return key_value(static_cast<uint32_t>(entry >> 32)); }
// kNone for an entry of 0.
__device__ __forceinline__ int32_t ranked_index(Ranked entry) { return static_cast<int32_t>(~entry & 0xffffffffU); }

}  // namespace moat::gpu::sampling
