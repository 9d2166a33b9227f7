#pragma once

#include <cstdint>

namespace moat::gpu {

template <int kHalf>
uint32_t broadcast_bf16(uint32_t pair) {
  return (pair >> (16 * kHalf) & 0xffffU) * 0x10001U;
}

}  // namespace moat::gpu
