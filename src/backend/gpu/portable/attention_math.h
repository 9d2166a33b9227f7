#pragma once

#include "backend/gpu/portable/kernel.h"

// What every vendor's attention kernels share.
namespace moat::gpu {

// Where a running maximum starts. It is finite, so that a query which has seen no key gives weights of 0 and not NaN.
inline constexpr float kLowestScore = -1e30F;

// What turns sums of weighted values into means. A query that has seen no key gives zeros.
__device__ __forceinline__ float normalizer(float total_weight) {
  return total_weight == 0 ? 0.0F : fast_reciprocal(total_weight);
}

__device__ __forceinline__ uint32_t load_pair(const Bf16* address) {
  return *reinterpret_cast<const uint32_t*>(address);
}
__device__ __forceinline__ void store_pair(Bf16* address, float low, float high) {
  *reinterpret_cast<uint32_t*>(address) = pack_bf16(low, high);
}
__device__ __forceinline__ void store_pair(float* address, float low, float high) {
  *reinterpret_cast<float2*>(address) = {low, high};
}

}  // namespace moat::gpu
