#pragma once

#include <ctime>

#include "emulator/machine/builtins.h"
#include "emulator/machine/warp_instructions.h"

// The twin of src/backend/gpu/cuda/target.h, which documents these.
namespace moat::gpu {

inline constexpr int kWarpSize = MOAT_EMULATED_WARP_SIZE;
using LaneMask = std::conditional_t<kWarpSize == 32, uint32_t, uint64_t>;
inline constexpr LaneMask kAllLanes = ~LaneMask{0};

template <typename... Params>
void launch(const Gpu& gpu, void (*kernel)(Params...), const LaunchShape& shape, std::type_identity_t<Params>... args) {
  const auto call = [&] { kernel(args...); };
  const auto run_thread = [](const void* closure) { (*static_cast<decltype(call)*>(closure))(); };
  emulator::run_grid(gpu, shape, kWarpSize, {run_thread, &call});
}

inline void wait_for_previous_kernel() { emulator::note_wait_for_previous_kernel(); }
inline void allow_next_kernel() {}

template <typename T = std::byte>
T* dynamic_shared() {
  return reinterpret_cast<T*>(emulator::dynamic_shared_memory());
}

inline int emulated_lane() {
  return static_cast<int>((threadIdx.x + blockDim.x * (threadIdx.y + blockDim.y * threadIdx.z)) % kWarpSize);
}

template <typename T>
T shuffle(T value, int lane) {
  static_assert(std::is_arithmetic_v<T>);
  uint64_t bits = 0;
  memcpy(&bits, &value, sizeof(T));
  bits = emulator::shuffle_bits(bits, lane);
  memcpy(&value, &bits, sizeof(T));
  return value;
}
template <typename T>
T shuffle_xor(T value, int lane_bits) {
  return shuffle(value, emulated_lane() ^ lane_bits);
}
template <typename T>
T shuffle_up(T value, int distance) {
  const int lane = emulated_lane();
  return shuffle(value, lane < distance ? lane : lane - distance);
}
inline LaneMask ballot(bool vote) { return static_cast<LaneMask>(emulator::ballot(vote)); }
inline void sync_warp() { emulator::sync_warp(); }
inline int count_lanes(LaneMask lanes) { return std::popcount(lanes); }
inline int first_lane(LaneMask lanes) { return lanes == 0 ? -1 : std::countr_zero(lanes); }

inline uint32_t pack_bf16(float low, float high) { return to_bf16(low).bits | uint32_t{to_bf16(high).bits} << 16; }

inline float flush_subnormal(float x) { return fabsf(x) < 0x1p-126F ? copysignf(0, x) : x; }
inline float fast_exp2(float x) { return flush_subnormal(exp2f(x)); }
inline float fast_log2(float x) { return log2f(flush_subnormal(x)); }
inline float fast_reciprocal(float x) { return flush_subnormal(1.0F / flush_subnormal(x)); }
// As coarse as the instruction may be.
inline float fast_tanh(float x) { return __uint_as_float((__float_as_uint(tanhf(x)) + 0x1000U) & ~0x1fffU); }

inline uint4 load_streaming(const void* address) { return *static_cast<const uint4*>(address); }

inline void prefetch_l2(const void* address, int bytes) {
  if ((reinterpret_cast<uintptr_t>(address) | bytes) % 16 != 0) emulator::fail("A prefetch is not aligned to 16 bytes");
}

inline uint4 forget_value(uint4 bits) { return bits; }

inline void hint_l2_line(const void* /*address*/) {}
inline uint64_t clock_nanoseconds() {
  timespec now{};
  clock_gettime(CLOCK_MONOTONIC, &now);
  return now.tv_sec * uint64_t{1'000'000'000} + now.tv_nsec;
}

}  // namespace moat::gpu
