#pragma once

#include "backend/gpu/portable/kernel.h"

namespace moat::gpu {

// Adds up each of kCount values over the lanes whose indices differ only in the bits from kBit to below kEndBit. If
// there are n such lanes, the jth gets the total of values[i] in values[i / n], for i % n == j. Fewer values than lanes
// repeat, if their count is a power of two. Each step halves the values that a lane carries, which takes a fifth of the
// shuffles of adding them up one by one. The bits of a total do not depend on kCount.
template <int kCount, int kBit = 1, int kEndBit = kWarpSize>
__device__ __forceinline__ void sum_scattered(float* values) {
  if constexpr (kBit < kEndBit) {
    const bool keeps_odd = (lane_index() & kBit) != 0;
#pragma unroll
    for (int i = 0; i < kCount; i += 2) {
      const float even = values[i];
      const float odd = i + 1 < kCount ? values[i + 1] : even;
      values[i / 2] = (keeps_odd ? odd : even) + shuffle_xor(keeps_odd ? even : odd, kBit);
    }
    sum_scattered<(kCount + 1) / 2, 2 * kBit, kEndBit>(values);
  }
}

}  // namespace moat::gpu
