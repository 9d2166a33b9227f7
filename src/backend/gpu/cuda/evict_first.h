#pragma once

#include "backend/gpu/portable/kernel.h"

namespace moat::gpu {

// For global memory that a step touches once. It is the first to leave the caches.
struct EvictFirstAccess {
  template <typename T>
  __device__ __forceinline__ static T read(const void* address) {
    return __ldcs(static_cast<const T*>(address));
  }
  template <typename T>
  __device__ __forceinline__ static void write(void* address, T value) {
    __stcs(static_cast<T*>(address), value);
  }
};

}  // namespace moat::gpu
