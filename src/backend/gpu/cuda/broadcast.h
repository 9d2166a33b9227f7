#pragma once

#include "backend/gpu/portable/kernel.h"

namespace moat::gpu {

// The first or second bf16 of a pair, in both places. Spelt this way, it costs nothing as an operand of a product.
template <int kHalf>
__device__ __forceinline__ uint32_t broadcast_bf16(uint32_t pair) {
  uint32_t out;
  asm("{\n.reg .b16 half<2>;\nmov.b32 {half0, half1}, %1;\nmov.b32 %0, {half%2, half%2};\n}"
      : "=r"(out)
      : "r"(pair), "n"(kHalf));
  return out;
}

}  // namespace moat::gpu
