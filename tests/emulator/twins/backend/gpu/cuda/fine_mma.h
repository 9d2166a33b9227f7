#pragma once

#include "backend/gpu/portable/kernel.h"
#include "emulator/machine/fine_mma.h"

// The twin of src/backend/gpu/cuda/fine_mma.h, which documents these.
namespace moat::gpu {

inline uint32_t pack_f16(float low, float high) { return emulator::pack_f16(low, high); }
inline float2 unpack_f16(uint32_t pair) { return {emulator::f16_half(pair, 0), emulator::f16_half(pair, 1)}; }

inline void mma_f16(float (&sum)[4], uint4 a, uint32_t b0, uint32_t b1) {
  emulator::FineMma operands = {.sum = sum, .depth = 4};
  const uint32_t left[4] = {a.x, a.y, a.z, a.w};
  for (int i = 0; i < 4; ++i) {
    for (int row = 0; row < 2; ++row) operands.a[row][i] = emulator::f16_half(left[i / 2 * 2 + row], i % 2);
    operands.b[i] = emulator::f16_half(i < 2 ? b0 : b1, i % 2);
  }
  emulator::fine_mma(operands);
}

inline void mma_tf32(float (&sum)[4], float4 a, float b0, float b1) {
  const auto cut = [](float value) { return __uint_as_float(__float_as_uint(value) & ~0x1fffU); };
  emulator::FineMma operands = {sum, 2, {{cut(a.x), cut(a.z)}, {cut(a.y), cut(a.w)}}, {cut(b0), cut(b1)}};
  emulator::fine_mma(operands);
}

}  // namespace moat::gpu
