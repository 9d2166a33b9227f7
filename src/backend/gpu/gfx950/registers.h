#pragma once

#include "backend/gpu/portable/kernel.h"

// A lane's share of the matrix cores' 16 x 16 tiles. A wave is four groups of 16 lanes.
namespace moat::gpu::gfx950 {

static_assert(kWarpSize == 64);

inline constexpr int kTile = 16;

using Quad = float __attribute__((vector_size(16)));
using Operand = uint32_t __attribute__((vector_size(16)));     // eight 16-bit values
using HalfOperand = uint32_t __attribute__((vector_size(8)));  // four

__device__ __forceinline__ int group_lane() { return lane_index() % kTile; }
__device__ __forceinline__ int lane_group() { return lane_index() / kTile; }

__device__ __forceinline__ Operand join(HalfOperand low, HalfOperand high) {
  return Operand{low[0], low[1], high[0], high[1]};
}
__device__ __forceinline__ HalfOperand narrow_bf16(Quad v) {
  return HalfOperand{pack_bf16(v[0], v[1]), pack_bf16(v[2], v[3])};
}
__device__ __forceinline__ Quad widen_bf16(HalfOperand bits) {
  return Quad{low_bf16(bits[0]), high_bf16(bits[0]), low_bf16(bits[1]), high_bf16(bits[1])};
}

template <typename T>
__device__ __forceinline__ void store(void* address, T value) {
  *static_cast<T*>(address) = value;
}

// Over the four lanes, one of each group, that hold a column of a sum.
template <typename Combine>
__device__ __forceinline__ float across_groups(float value, Combine combine) {
  value = combine(value, shuffle_xor(value, kTile));
  return combine(value, shuffle_xor(value, 2 * kTile));
}

}  // namespace moat::gpu::gfx950
