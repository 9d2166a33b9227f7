#pragma once

#include "backend/gpu/portable/kernel.h"
#include "ops/mla.h"

// Reading and writing the MLA cache in either of its types.
namespace moat::gpu {

__device__ __forceinline__ int32_t cache_index_of(const int32_t* pages, int32_t position) {
  return pages[position / kPageTokens] * kPageTokens + position % kPageTokens;
}

__device__ __forceinline__ std::byte* token_address(const MlaCache& cache, int32_t cache_index) {
  return cache.data + cache_index * mla_token_bytes(cache.type);
}

struct alignas(kVectorValues) E4m3Vector {
  E4m3 values[kVectorValues];
};

__device__ __forceinline__ float load_cached(const MlaCache& cache, int32_t cache_index, int column) {
  const std::byte* token = token_address(cache, cache_index);
  return cache.type == CacheType::kBf16 ? to_float(reinterpret_cast<const Bf16*>(token)[column])
                                        : to_float(reinterpret_cast<const E4m3*>(token)[column]);
}

__device__ __forceinline__ Float8 load_cached_vector(const MlaCache& cache, int32_t cache_index, int column) {
  const std::byte* token = token_address(cache, cache_index);
  if (cache.type == CacheType::kBf16) return load_float8(reinterpret_cast<const Bf16*>(token) + column);
  const E4m3Vector codes = *reinterpret_cast<const E4m3Vector*>(token + column);
  Float8 values;
#pragma unroll
  for (int i = 0; i < kVectorValues; ++i) values[i] = to_float(codes.values[i]);
  return values;
}

__device__ __forceinline__ void store_cached_vector(const MlaCache& cache, int32_t cache_index, int column,
                                                    const Float8& values) {
  std::byte* token = token_address(cache, cache_index);
  if (cache.type == CacheType::kBf16) {
    store_float8(reinterpret_cast<Bf16*>(token) + column, values);
    return;
  }
  E4m3Vector codes;
#pragma unroll
  for (int i = 0; i < kVectorValues; ++i) codes.values[i] = to_e4m3(values[i]);
  *reinterpret_cast<E4m3Vector*>(token + column) = codes;
}

}  // namespace moat::gpu
