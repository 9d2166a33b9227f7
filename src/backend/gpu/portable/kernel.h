#pragma once

#include "backend/gpu/target.h"
#include "base/numbers.h"
#include "ops/dense.h"

// What every kernel includes: the target's intrinsics, and helpers built on them. Those that work across threads
// assume a one-dimensional block of whole warps.
namespace moat::gpu {

__device__ __forceinline__ int lane_index() { return static_cast<int>(threadIdx.x % kWarpSize); }
__device__ __forceinline__ int warp_index() { return static_cast<int>(threadIdx.x / kWarpSize); }

// For a kernel with no weights to fetch early.
__device__ __forceinline__ void begin_kernel() {
  allow_next_kernel();
  wait_for_previous_kernel();
}

__device__ __forceinline__ float low_bf16(uint32_t pair) { return __uint_as_float(pair << 16); }
__device__ __forceinline__ float high_bf16(uint32_t pair) { return __uint_as_float(pair & 0xffff0000U); }

__device__ __forceinline__ uint4 load16(const void* address) { return *static_cast<const uint4*>(address); }
__device__ __forceinline__ void store16(void* address, uint4 bits) { *static_cast<uint4*>(address) = bits; }

// The bf16 values of one 16-byte access, widened.
inline constexpr int kVectorValues = 8;
struct Float8 {
  float values[kVectorValues];

  __device__ __forceinline__ float& operator[](int index) { return values[index]; }
  __device__ __forceinline__ float operator[](int index) const { return values[index]; }
};

__device__ __forceinline__ Float8 unpack_bf16(uint4 bits) {
  return {{low_bf16(bits.x), high_bf16(bits.x), low_bf16(bits.y), high_bf16(bits.y), low_bf16(bits.z),
           high_bf16(bits.z), low_bf16(bits.w), high_bf16(bits.w)}};
}
__device__ __forceinline__ uint4 pack_bf16(const Float8& v) {
  return {pack_bf16(v[0], v[1]), pack_bf16(v[2], v[3]), pack_bf16(v[4], v[5]), pack_bf16(v[6], v[7])};
}
__device__ __forceinline__ Float8 load_float8(const Bf16* address) { return unpack_bf16(load16(address)); }
__device__ __forceinline__ void store_float8(Bf16* address, const Float8& v) { store16(address, pack_bf16(v)); }

__device__ __forceinline__ float dot(const Float8& a, const Float8& b, float sum = 0) {
#pragma unroll
  for (int i = 0; i < kVectorValues; ++i) sum = fmaf(a[i], b[i], sum);
  return sum;
}

inline constexpr float kLog2E = 1.4426950408889634F;
inline constexpr float kLn2 = 0.6931471805599453F;

__device__ __forceinline__ float fast_exp(float x) { return fast_exp2(x * kLog2E); }
__device__ __forceinline__ float fast_sigmoid(float x) { return fast_reciprocal(1.0F + fast_exp2(-kLog2E * x)); }

// For a result that is rounded to bf16.
__device__ __forceinline__ float fast_activation(const Activation& activation, float gate, float up) {
  if (!activation.is_capped()) return gate * fast_sigmoid(gate) * up;
  return activation.gate_cap * fast_tanh(gate * fast_reciprocal(activation.gate_cap)) * fast_sigmoid(gate) *
         activation.up_cap * fast_tanh(up * fast_reciprocal(activation.up_cap));
}

struct Add {
  template <typename T>
  __device__ __forceinline__ T operator()(T a, T b) const {
    return a + b;
  }
};

// Passes over NaN.
struct Max {
  __device__ __forceinline__ float operator()(float a, float b) const { return fmaxf(a, b); }
  template <typename T>
  __device__ __forceinline__ T operator()(T a, T b) const {
    return a > b ? a : b;
  }
};

// Over each aligned group of kLanes lanes, which all get the same bits.
template <int kLanes = kWarpSize, typename T, typename Combine>
__device__ __forceinline__ T warp_reduce(T value, Combine combine) {
#pragma unroll
  for (int bit = kLanes / 2; bit > 0; bit /= 2) value = combine(value, shuffle_xor(value, bit));
  return value;
}
template <int kLanes = kWarpSize, typename T>
__device__ __forceinline__ T warp_sum(T value) {
  return warp_reduce<kLanes>(value, Add{});
}
template <int kLanes = kWarpSize, typename T>
__device__ __forceinline__ T warp_max(T value) {
  return warp_reduce<kLanes>(value, Max{});
}

// The sum over this lane and those before it.
template <typename T>
__device__ __forceinline__ T warp_prefix_sum(T value) {
#pragma unroll
  for (int distance = 1; distance < kWarpSize; distance *= 2) {
    const T earlier = shuffle_up(value, distance);
    if (lane_index() >= distance) value += earlier;
  }
  return value;
}

inline constexpr int kMaxBlockThreads = 1024;
inline constexpr int kMaxBlockWarps = kMaxBlockThreads / kWarpSize;

// Every thread calls it, and gets the same bits.
template <typename T, typename Combine>
__device__ __forceinline__ T block_reduce(T value, Combine combine, T identity) {
  __shared__ T partials[kMaxBlockWarps];
  value = warp_reduce(value, combine);
  __syncthreads();  // an earlier call may still be reading
  if (lane_index() == 0) partials[warp_index()] = value;
  __syncthreads();
  const int warps = static_cast<int>(blockDim.x / kWarpSize);
  return warp_reduce(lane_index() < warps ? partials[lane_index()] : identity, combine);
}
template <typename T>
__device__ __forceinline__ T block_sum(T value) {
  return block_reduce(value, Add{}, T{0});
}
__device__ __forceinline__ float block_max(float value) { return block_reduce(value, Max{}, -INFINITY); }

}  // namespace moat::gpu
