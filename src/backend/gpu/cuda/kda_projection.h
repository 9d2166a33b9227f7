#pragma once

#include "backend/gpu/cuda/kda_chunk.h"

namespace moat::gpu::kda {

// The decay projection of the recurrent kernels. Warps share the channels in tiles of 16, and take eight rows at a
// time.
template <int kThreads>
class MmaProjection {
  static constexpr int kTiles = kKdaDim / 16 / (kThreads / kWarpSize);  // of a warp

 public:
  __device__ __forceinline__ void load(const KdaWeights& weights, int head) {
#pragma unroll
    for (int eighth = 0; eighth < 2 * kTiles; ++eighth) {
      const int own = head * kKdaDim + channel(eighth);
#pragma unroll
      for (int band = 0; band < kBands; ++band) {
        weights_[eighth][band] = load_streaming(weights.decay_weight + own * kKdaDim + band_column(band));
      }
      biases_[eighth] = weights.decay_bias[own];
    }
  }

  template <typename Finish, typename Take>
  __device__ __forceinline__ void apply(Matrix<const Bf16> inputs, Finish finish, Take take) const {
#pragma unroll 1
    for (int first = 0; first < inputs.rows; first += 8) {
      const Bf16* values = inputs.row(min(first + quad(), inputs.rows - 1));
      float sums[kTiles][4] = {};
#pragma unroll
      for (int band = 0; band < kBands; ++band) {
        const uint4 bits = load16(&values[band_column(band)]);
#pragma unroll
        for (int tile = 0; tile < kTiles; ++tile) {
          mma_band(sums[tile], weights_[2 * tile][band], weights_[2 * tile + 1][band], bits);
        }
      }
#pragma unroll
      for (int i = 0; i < 4 * kTiles; ++i) sums[i / 4][i % 4] = finish(sums[i / 4][i % 4] + biases_[i / 2]);
#pragma unroll
      for (int i = 0; i < 4 * kTiles; ++i) {
        const int row = first + 2 * quad_lane() + i % 2;
        if (row < inputs.rows) take(row, channel(i / 2), sums[i / 4][i % 4]);
      }
    }
  }

 private:
  __device__ __forceinline__ static int channel(int eighth) { return 16 * kTiles * warp_index() + 8 * eighth + quad(); }

  uint4 weights_[2 * kTiles][kBands];
  float biases_[2 * kTiles];
};

}  // namespace moat::gpu::kda
