#pragma once

#include "backend/gpu/cuda/band_softmax.h"

// Flash attention on mma.sync. Each warp keeps a band of queries and its results in registers, and the block passes
// tiles of keys and values through two stages of shared memory.
namespace moat::gpu {

inline constexpr int kFlashKeys = 64;  // in a tile

template <int kKeyDim, int kValueDim>
struct FlashStage {
  Bf16 keys[kFlashKeys][padded(kKeyDim)];
  Bf16 values[kFlashKeys][padded(kValueDim)];
};

// Starts copying kColumns of a tile's rows to `column` of `to`. Rows from `valid_rows` on are zeroed, since a weight
// of 0 would not hide a NaN.
template <int kThreads, int kColumns, int kPitch>
__device__ __forceinline__ void copy_tile(Bf16 (&to)[kFlashKeys][kPitch], int column, const Bf16* from, int64_t stride,
                                          int valid_rows) {
  constexpr int kRowThreads = 8;  // a cache line
  const int offset = threadIdx.x % kRowThreads * kVectorValues;
#pragma unroll
  for (int first_row = 0; first_row < kFlashKeys; first_row += kThreads / kRowThreads) {
    const int row = first_row + threadIdx.x / kRowThreads;
#pragma unroll
    for (int i = 0; i < kColumns; i += kRowThreads * kVectorValues) {
      cp_async(&to[row][column + offset + i], from + row * stride + offset + i, row < valid_rows);
    }
  }
}

template <int kKeyDim, int kValueDim>
struct FlashBand {
  using Stage = FlashStage<kKeyDim, kValueDim>;
  static constexpr int kSharedBytes = 2 * sizeof(Stage);

  uint32_t queries[kKeyDim / 16][4] = {};
  int visible[2] = {};  // how many keys each of the lane's rows sees
  BandAttention<kValueDim> softmax;

  __device__ __forceinline__ void set_query(int half, const Bf16* query, int visible_keys) {
    visible[half] = visible_keys;
#pragma unroll
    for (int step = 0; step < kKeyDim / 16; ++step) {
      queries[step][half] = load_pair(query + 16 * step + fragment_column());
      queries[step][half + 2] = load_pair(query + 16 * step + 8 + fragment_column());
    }
  }

  // The whole block calls it. `copy(stage, tile)` starts filling a stage.
  template <typename Copy>
  __device__ __forceinline__ void attend(int first_tile, int end_tile, float scale, Copy copy) {
    auto* stages = dynamic_shared<Stage>();
    if (first_tile < end_tile) copy(stages[first_tile % 2], first_tile);
    cp_async_commit();
    const int seen_by_any = warp_max(max(visible[0], visible[1]));
    const int seen_by_all = -warp_max(-min(visible[0], visible[1]));
    for (int tile = first_tile; tile < end_tile; ++tile) {
      cp_async_wait<0>();
      __syncthreads();
      if (tile + 1 < end_tile) copy(stages[(tile + 1) % 2], tile + 1);
      cp_async_commit();
      const int first_key = tile * kFlashKeys;
      if (first_key < seen_by_any) add_tile(stages[tile % 2], first_key, first_key + kFlashKeys > seen_by_all, scale);
    }
    softmax.finish();
  }

 private:
  __device__ __forceinline__ void add_tile(const Stage& stage, int first_key, bool needs_mask, float scale) {
    float scores[kFlashKeys / 8][4] = {};
    uint32_t b[4];
#pragma unroll
    for (int step = 0; step < kKeyDim / 16; ++step) {
#pragma unroll
      for (int pair = 0; pair < kFlashKeys / 16; ++pair) {
        load_keys(b, &stage.keys[16 * pair][16 * step], padded(kKeyDim));
        mma_pair(scores, pair, queries[step], b);
      }
    }
    if (needs_mask) softmax.mask(scores, visible[0] - first_key, visible[1] - first_key);
    float decay[2];
    softmax.weigh(scores, scale, decay);
    scale_rows(softmax.values, decay);
#pragma unroll
    for (int step = 0; step < kFlashKeys / 16; ++step) {
      uint32_t weights[4];
      pack_weights(weights, scores, step);
#pragma unroll
      for (int pair = 0; pair < kValueDim / 16; ++pair) {
        load_values(b, &stage.values[16 * step][16 * pair], padded(kValueDim));
        mma_pair(softmax.values, pair, weights, b);
      }
    }
  }
};

}  // namespace moat::gpu
