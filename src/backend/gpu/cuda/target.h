#pragma once

#include <type_traits>

#include "backend/gpu/cuda/launch.h"

// What portable kernels need that CUDA and HIP spell differently. Kernels may also use what both spell alike:
// threadIdx, __shared__, __syncthreads, __threadfence, atomics, uint4, float4 and the maths library.
namespace moat::gpu {

// Runs the kernel on the GPU's stream, or records it if a graph is being captured. It may start while earlier kernels
// still run: see wait_for_previous_kernel.
template <typename... Params>
void launch(const Gpu& gpu, void (*kernel)(Params...), const LaunchShape& shape, std::type_identity_t<Params>... args) {
  void* arguments[] = {&args...};
  launch_untyped(gpu, reinterpret_cast<const void*>(kernel), shape, arguments);
}

// Returns once all earlier kernels have ended and their writes are visible.
// - Before it, a thread may read only weights (which are synchronised after they are made), and write no global memory.
// - Every block must call it, even one with nothing to do, or the next kernel could overtake the previous one.
// - Never mark other data `const __restrict__` or read it with __ldg: the compiler may move such a load above the wait.
__device__ __forceinline__ void wait_for_previous_kernel() {
#if __CUDA_ARCH__ >= 900
  asm volatile("griddepcontrol.wait;" ::: "memory");
#endif
}

// The next kernel may start once every block has called this or ended. It is safe anywhere, since that kernel waits.
__device__ __forceinline__ void allow_next_kernel() {
#if __CUDA_ARCH__ >= 900
  asm volatile("griddepcontrol.launch_dependents;");
#endif
}

// LaunchShape::shared_bytes of memory, aligned to 128 bytes.
template <typename T = std::byte>
__device__ __forceinline__ T* dynamic_shared() {
  extern __shared__ __align__(128) unsigned char dynamic_shared_bytes[];
  return reinterpret_cast<T*>(dynamic_shared_bytes);
}

// Every lane of the warp that has not exited must take part in each of these.
inline constexpr int kWarpSize = 32;
using LaneMask = uint32_t;
inline constexpr LaneMask kAllLanes = ~LaneMask{0};

template <typename T>
__device__ __forceinline__ T shuffle(T value, int lane) {
  return __shfl_sync(kAllLanes, value, lane);
}
template <typename T>
__device__ __forceinline__ T shuffle_xor(T value, int lane_bits) {
  return __shfl_xor_sync(kAllLanes, value, lane_bits);
}
// The first `distance` lanes keep their own values.
template <typename T>
__device__ __forceinline__ T shuffle_up(T value, int distance) {
  return __shfl_up_sync(kAllLanes, value, distance);
}
__device__ __forceinline__ LaneMask ballot(bool vote) { return __ballot_sync(kAllLanes, vote); }
__device__ __forceinline__ void sync_warp() { __syncwarp(); }
__device__ __forceinline__ int count_lanes(LaneMask lanes) { return __popc(lanes); }
// -1 for none.
__device__ __forceinline__ int first_lane(LaneMask lanes) { return __ffs(static_cast<int>(lanes)) - 1; }

// Rounds to nearest even. `low` is the one at the lower address.
__device__ __forceinline__ uint32_t pack_bf16(float low, float high) {
  uint32_t pair;
  asm("cvt.rn.bf16x2.f32 %0, %1, %2;" : "=r"(pair) : "f"(high), "f"(low));
  return pair;
}

// One instruction each, good to about 2^-22, with subnormal numbers flushed to zero.
__device__ __forceinline__ float fast_exp2(float x) {
  asm("ex2.approx.ftz.f32 %0, %0;" : "+f"(x));
  return x;
}
__device__ __forceinline__ float fast_log2(float x) {
  asm("lg2.approx.ftz.f32 %0, %0;" : "+f"(x));
  return x;
}
__device__ __forceinline__ float fast_reciprocal(float x) {
  asm("rcp.approx.ftz.f32 %0, %0;" : "+f"(x));
  return x;
}
// Good to 2^-11 only, which suits a result that is rounded to bf16.
__device__ __forceinline__ float fast_tanh(float x) {
  asm("tanh.approx.f32 %0, %0;" : "+f"(x));
  return x;
}

// 16 bytes of weights that this SM reads once. The load stays where it is written, so it can precede the wait.
__device__ __forceinline__ uint4 load_streaming(const void* address) {
  uint4 bits;
  asm volatile("ld.global.nc.L1::no_allocate.L2::128B.v4.u32 {%0, %1, %2, %3}, [%4];"
               : "=r"(bits.x), "=r"(bits.y), "=r"(bits.z), "=r"(bits.w)
               : "l"(address));
  return bits;
}

// Starts moving a range into the L2 cache. Its address and size are multiples of 16.
__device__ __forceinline__ void prefetch_l2(const void* address, int bytes) {
#if __CUDA_ARCH__ >= 900
  asm volatile("cp.async.bulk.prefetch.L2.global [%0], %1;" ::"l"(address), "r"(bytes));
#else
  for (int offset = 0; offset < bytes; offset += 128) {
    asm volatile("prefetch.global.L2 [%0];" ::"l"(static_cast<const char*>(address) + offset));
  }
#endif
}

// The same bits, which the compiler no longer recognises, so it cannot keep their unpacked form in registers instead.
__device__ __forceinline__ uint4 forget_value(uint4 bits) {
  asm volatile("" : "+r"(bits.x), "+r"(bits.y), "+r"(bits.z), "+r"(bits.w));
  return bits;
}

// The same for one line, as a mere hint: the address need not be valid.
__device__ __forceinline__ void hint_l2_line(const void* address) {
  asm volatile("prefetch.global.L2 [%0];" ::"l"(address));
}

// A clock that the whole GPU shares.
__device__ __forceinline__ uint64_t clock_nanoseconds() {
  uint64_t now;
  asm volatile("mov.u64 %0, %%globaltimer;" : "=l"(now)::"memory");
  return now;
}

}  // namespace moat::gpu
