#pragma once

#include "backend/gpu/portable/kernel.h"
#include "ops/mla.h"

// The two [kMlaHeadDim][kMlaLatentDim] matrices of a head.
namespace moat::gpu {

__device__ __forceinline__ const Bf16* key_weight(const Bf16* expansion, int64_t head) {
  return expansion + 2 * head * kMlaHeadDim * kMlaLatentDim;
}

__device__ __forceinline__ const Bf16* value_weight(const Bf16* expansion, int64_t head) {
  return key_weight(expansion, head) + kMlaHeadDim * kMlaLatentDim;
}

}  // namespace moat::gpu
