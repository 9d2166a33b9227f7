#pragma once

#include "backend/gpu/cuda/fragments.h"

namespace moat::gpu {

// Where a running maximum starts. It is finite, so that a query which has seen no key gives weights of 0 and not NaN.
inline constexpr float kLowestScore = -1e30F;

// What turns sums of weighted values into means. A query that has seen no key gives zeros.
__device__ __forceinline__ float normalizer(float total_weight) {
  return total_weight == 0 ? 0.0F : fast_reciprocal(total_weight);
}

// Online softmax for a warp's band of queries, in the layout of mma.sync's sums, which wgmma's share. Scores are
// scaled to powers of two. Arrays of two are for the lane's two rows.
struct BandSoftmax {
  float max_score[2] = {kLowestScore, kLowestScore};
  float total[2] = {};  // of this lane's columns only, until sum_totals()

  // Hides all but the first `visible` keys of each row.
  template <int kSums>
  __device__ __forceinline__ static void mask(float (&scores)[kSums][4], int visible0, int visible1) {
    const int limits[2] = {visible0 - fragment_column(), visible1 - fragment_column()};
#pragma unroll
    for (int n = 0; n < kSums; ++n) {
#pragma unroll
      for (int i = 0; i < 4; ++i) scores[n][i] = 8 * n + i % 2 < limits[i / 2] ? scores[n][i] : -INFINITY;
    }
  }

  // Returns what the row's values must be multiplied by.
  __device__ __forceinline__ float raise_max(int half, float score) {
    const float top = fmaxf(max_score[half], score);
    const float decay = fast_exp2(max_score[half] - top);
    max_score[half] = top;
    total[half] *= decay;
    return decay;
  }

  // Turns scores into weights. Earlier sums must be multiplied by `decay` before these weights are applied.
  template <int kSums>
  __device__ __forceinline__ void weigh(float (&scores)[kSums][4], float scale, float (&decay)[2]) {
#pragma unroll
    for (int half = 0; half < 2; ++half) {
      float top = fmaxf(scores[0][2 * half], scores[0][2 * half + 1]);
#pragma unroll
      for (int n = 1; n < kSums; ++n) top = fmaxf(top, fmaxf(scores[n][2 * half], scores[n][2 * half + 1]));
      decay[half] = raise_max(half, warp_max<4>(top) * scale);
    }
#pragma unroll
    for (int n = 0; n < kSums; ++n) {
#pragma unroll
      for (int i = 0; i < 4; ++i) {
        scores[n][i] = fast_exp2(fmaf(scores[n][i], scale, -max_score[i / 2]));
        total[i / 2] += scores[n][i];
      }
    }
  }

  __device__ __forceinline__ void sum_totals() {
    for (float& sum : total) sum = warp_sum<4>(sum);
  }

  __device__ __forceinline__ float log2_total(int half) const { return max_score[half] + fast_log2(total[half]); }
};

template <int kSums>
__device__ __forceinline__ void scale_rows(float (&sums)[kSums][4], const float (&factors)[2]) {
#pragma unroll
  for (auto& sum : sums) {
#pragma unroll
    for (int i = 0; i < 4; ++i) sum[i] *= factors[i / 2];
  }
}

// For a warp that also sums the weighted values.
template <int kValueDim>
struct BandAttention : BandSoftmax {
  float values[kValueDim / 8][4] = {};

  // Leaves the result in `values`.
  __device__ __forceinline__ void finish() {
    sum_totals();
    scale_rows(values, {normalizer(total[0]), normalizer(total[1])});
  }
};

// The weights of keys 16 * step onwards, as an a operand.
template <int kSums>
__device__ __forceinline__ void pack_weights(uint32_t (&a)[4], const float (&weights)[kSums][4], int step) {
#pragma unroll
  for (int i = 0; i < 4; ++i) {
    const auto& sums = weights[2 * step + i / 2];
    a[i] = pack_bf16(sums[i % 2 * 2], sums[i % 2 * 2 + 1]);
  }
}

}  // namespace moat::gpu
