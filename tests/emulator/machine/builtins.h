#pragma once

#include <math.h>

#include <bit>
#include <type_traits>
#include <utility>

#include "base/numbers.h"
#include "emulator/machine/machine.h"

// What CUDA and HIP compilers both build in.
// NOLINTBEGIN(bugprone-reserved-identifier)
#define __global__
#define __device__
#define __host__
#define __grid_constant__
#define __forceinline__ inline
#define __launch_bounds__(...)
#define __align__(bytes) __attribute__((aligned(bytes)))
#define __shared__ static thread_local

inline const moat::emulator::Index& threadIdx = moat::emulator::position.thread;
inline const moat::emulator::Index& blockIdx = moat::emulator::position.block;
inline const moat::emulator::Index& blockDim = moat::emulator::position.block_size;
inline const moat::emulator::Index& gridDim = moat::emulator::position.grid_size;

namespace moat::emulator {

template <typename T>
struct alignas(2 * sizeof(T)) Vector2 {
  T x, y;
};

template <typename T>
struct alignas(4 * sizeof(T)) Vector4 {
  T x, y, z, w;
};

}  // namespace moat::emulator

using int2 = moat::emulator::Vector2<int32_t>;
using uint2 = moat::emulator::Vector2<uint32_t>;
using float2 = moat::emulator::Vector2<float>;
using int4 = moat::emulator::Vector4<int32_t>;
using uint4 = moat::emulator::Vector4<uint32_t>;
using float4 = moat::emulator::Vector4<float>;

inline int2 make_int2(int x, int y) { return {x, y}; }
inline uint2 make_uint2(uint32_t x, uint32_t y) { return {x, y}; }
inline float2 make_float2(float x, float y) { return {x, y}; }
inline uint4 make_uint4(uint32_t x, uint32_t y, uint32_t z, uint32_t w) { return {x, y, z, w}; }
inline float4 make_float4(float x, float y, float z, float w) { return {x, y, z, w}; }

inline void __syncthreads(int line = __builtin_LINE()) { moat::emulator::block_barrier(line, false); }
inline int __syncthreads_count(int vote, int line = __builtin_LINE()) {
  return moat::emulator::block_barrier(line, vote != 0).yes;
}
inline int __syncthreads_or(int vote, int line = __builtin_LINE()) { return __syncthreads_count(vote, line) > 0; }
inline int __syncthreads_and(int vote, int line = __builtin_LINE()) { return __syncthreads_count(!vote, line) == 0; }
inline void __threadfence() {}

template <typename A, typename B>
std::common_type_t<A, B> min(A a, B b) {
  using Common = std::common_type_t<A, B>;
  return Common(b) < Common(a) ? b : a;
}
template <typename A, typename B>
std::common_type_t<A, B> max(A a, B b) {
  using Common = std::common_type_t<A, B>;
  return Common(a) < Common(b) ? b : a;
}

// Only one thread runs at a time.
template <typename T>
T atomicExch(T* address, std::type_identity_t<T> value) {
  return std::exchange(*address, value);
}
template <typename T>
T atomicAdd(T* address, std::type_identity_t<T> value) {
  return atomicExch(address, *address + value);
}
template <typename T>
T atomicOr(T* address, std::type_identity_t<T> value) {
  return atomicExch(address, *address | value);
}
template <typename T>
T atomicMin(T* address, std::type_identity_t<T> value) {
  return atomicExch(address, min(*address, value));
}
template <typename T>
T atomicMax(T* address, std::type_identity_t<T> value) {
  return atomicExch(address, max(*address, value));
}

template <typename T>
T __ldg(const T* address) {
  return *address;
}
template <typename T>
T __ldcg(const T* address) {
  return *address;
}

inline float __uint_as_float(uint32_t bits) { return moat::bit_cast<float>(bits); }
inline float __int_as_float(int32_t bits) { return moat::bit_cast<float>(bits); }
inline uint32_t __float_as_uint(float value) { return moat::bit_cast<uint32_t>(value); }
inline int32_t __float_as_int(float value) { return moat::bit_cast<int32_t>(value); }
inline int __popc(uint32_t bits) { return std::popcount(bits); }
inline int __clz(uint32_t bits) { return std::countl_zero(bits); }
inline int __ffs(uint32_t bits) { return bits == 0 ? 0 : std::countr_zero(bits) + 1; }

inline float rsqrtf(float x) { return 1.0F / sqrtf(x); }
inline float __fadd_rn(float a, float b) { return a + b; }
inline float __fsub_rn(float a, float b) { return a - b; }
inline float __fmul_rn(float a, float b) { return a * b; }
inline float __fdividef(float a, float b) { return a / b; }
// NOLINTEND(bugprone-reserved-identifier)
