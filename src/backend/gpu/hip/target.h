#pragma once

#include <cstring>
#include <type_traits>

#include "backend/gpu/hip/launch.h"
#include "backend/gpu/hip/versions.h"

#if defined(__HIP_DEVICE_COMPILE__) && !defined(__GFX9__)
#error "These kernels need waves of 64 lanes"
#endif

// CUDA's second bound counts blocks on an SM, and HIP's counts waves on each of a compute unit's four SIMDs.
#undef __launch_bounds__
#define __launch_bounds__(...) MOAT_LAUNCH_BOUNDS(__VA_ARGS__, 1, )
#define MOAT_LAUNCH_BOUNDS(threads, blocks, ...) \
  __attribute__((amdgpu_flat_work_group_size(1, threads), amdgpu_waves_per_eu(((threads) * (blocks) + 255) / 256)))

#define __grid_constant__
#define __trap __builtin_trap

// cuda/target.h documents these. They are the twins that fast kernels are checked against, so they stay plain.
namespace moat::gpu {

template <typename... Params>
void launch(const Gpu& gpu, void (*kernel)(Params...), const LaunchShape& shape, std::type_identity_t<Params>... args) {
  void* arguments[] = {&args...};
  launch_untyped(gpu, reinterpret_cast<const void*>(kernel), shape, arguments);
}

// The kernels of a stream never overlap.
__device__ __forceinline__ void wait_for_previous_kernel() {}
__device__ __forceinline__ void allow_next_kernel() {}

template <typename T = std::byte>
__device__ __forceinline__ T* dynamic_shared() {
  extern __shared__ __align__(128) unsigned char dynamic_shared_bytes[];
  return reinterpret_cast<T*>(dynamic_shared_bytes);
}

inline constexpr int kWarpSize = 64;
using LaneMask = uint64_t;
inline constexpr LaneMask kAllLanes = ~LaneMask{0};

template <typename T>
__device__ __forceinline__ T shuffle(T value, int lane) {
  return __shfl(value, lane, kWarpSize);
}
template <typename T>
__device__ __forceinline__ T shuffle_xor(T value, int lane_bits) {
  return __shfl_xor(value, lane_bits, kWarpSize);
}
template <typename T>
__device__ __forceinline__ T shuffle_up(T value, int distance) {
  return __shfl_up(value, distance, kWarpSize);
}
__device__ __forceinline__ LaneMask ballot(bool vote) { return __builtin_amdgcn_ballot_w64(vote); }
// Lanes run in step, so this only holds back the compiler.
__device__ __forceinline__ void sync_warp() {
  __builtin_amdgcn_fence(__ATOMIC_RELEASE, "wavefront");
  __builtin_amdgcn_wave_barrier();
  __builtin_amdgcn_fence(__ATOMIC_ACQUIRE, "wavefront");
}
__device__ __forceinline__ int count_lanes(LaneMask lanes) { return __builtin_popcountll(lanes); }
__device__ __forceinline__ int first_lane(LaneMask lanes) { return lanes == 0 ? -1 : __builtin_ctzll(lanes); }

template <typename T, int kCount>
using Packed = T __attribute__((ext_vector_type(kCount)));

__device__ __forceinline__ uint32_t pack_bf16(float low, float high) {
  return __builtin_bit_cast(uint32_t, __builtin_convertvector(Packed<float, 2>{low, high}, Packed<__bf16, 2>));
}

__device__ __forceinline__ float fast_exp2(float x) { return __builtin_amdgcn_exp2f(x); }
__device__ __forceinline__ float fast_log2(float x) { return __builtin_amdgcn_logf(x); }
__device__ __forceinline__ float fast_reciprocal(float x) { return __builtin_amdgcn_rcpf(x); }
// There is no such instruction. The quotient cancels near zero, where two terms of the series are enough.
__device__ __forceinline__ float fast_tanh(float x) {
  const float quotient = 1 - 2 * fast_reciprocal(1 + fast_exp2(2.8853900817779268F * x));
  return fabsf(x) < 0.0625F ? x - x * x * x * (1.0F / 3) : quotient;
}

__device__ __forceinline__ uint4 load_streaming(const void* address) {
  using Global = const __attribute__((address_space(1))) Packed<uint32_t, 4>*;
  const Packed<uint32_t, 4> bits = __builtin_nontemporal_load((Global)address);
  return {bits.x, bits.y, bits.z, bits.w};
}

// There are no such instructions.
__device__ __forceinline__ void prefetch_l2(const void* /*address*/, int /*bytes*/) {}
__device__ __forceinline__ void hint_l2_line(const void* /*address*/) {}

__device__ __forceinline__ uint4 forget_value(uint4 bits) {
  uint32_t words[] = {bits.x, bits.y, bits.z, bits.w};
  asm volatile("" : "+v"(words[0]), "+v"(words[1]), "+v"(words[2]), "+v"(words[3]));
  return {words[0], words[1], words[2], words[3]};
}

// The counter runs at 100 MHz.
__device__ __forceinline__ uint64_t clock_nanoseconds() { return 10 * __builtin_amdgcn_s_memrealtime(); }

}  // namespace moat::gpu
