#pragma once

#include "backend/gpu/portable/kernel.h"

namespace moat::gpu {

// A kernel that waits before it allows the next one vouches that all earlier kernels have ended. Those after it may
// then read what the earlier ones wrote without waiting, through this, which passes by the SM's own cache.
template <typename T>
__device__ __forceinline__ T load_early(const T& value) {
  return *static_cast<const volatile T*>(&value);
}

}  // namespace moat::gpu
