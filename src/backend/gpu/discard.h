#pragma once

#include "backend/gpu/target.h"

namespace moat::gpu {

inline constexpr int kCacheLineBytes = 128;

// Says that an aligned line will not be read before it is written again, so the L2 cache need not write it to memory.
// Such writes cost a stream of reads several times their size.
__device__ __forceinline__ void discard_line([[maybe_unused]] void* line) {
#ifdef __CUDA_ARCH__
  asm volatile("discard.global.L2 [%0], 128;" ::"l"(line) : "memory");
#endif
}

}  // namespace moat::gpu
