#pragma once

#include "backend/gpu/cuda/band_softmax.h"
#include "ops/mla.h"

// What the kernels for mla_attend_slice share: which keys a row sees, and how results pass from slice to slice.
namespace moat::gpu {

using SliceSoftmax = BandAttention<kMlaHeadDim>;

__device__ __forceinline__ int visible_keys(const MlaAttendSliceArgs& args, int row) {
  return max(0, min(args.query_position + row + 1 - args.key_position, args.key_value.rows));
}

// The earlier slices act as one key, whose score is their log-sum-exp and whose value is their result.
__device__ __forceinline__ void resume_band(SliceSoftmax& softmax, const MlaAttendSliceArgs& args, int first_row,
                                            int head) {
#pragma unroll
  for (int half = 0; half < 2; ++half) {
    const int row = first_row + fragment_row(half);
    if (args.is_first() || row >= args.query.rows) continue;
    softmax.max_score[half] = args.log_sum_exp.at(row, head) * kLog2E;
    softmax.total[half] = 0.25F;  // in each of the row's four lanes
    const float* partial = &args.partial.at(row, head * kMlaHeadDim + fragment_column());
#pragma unroll
    for (int n = 0; n < kMlaHeadDim / 8; ++n) {
      const float2 pair = *reinterpret_cast<const float2*>(partial + 8 * n);
      softmax.values[n][2 * half] = pair.x;
      softmax.values[n][2 * half + 1] = pair.y;
    }
  }
}

// For a softmax that is finished.
__device__ __forceinline__ void store_band(const SliceSoftmax& softmax, const MlaAttendSliceArgs& args, int first_row,
                                           int head) {
  constexpr int kSums = kMlaHeadDim / 8;
  const int column = head * kMlaHeadDim + fragment_column();
#pragma unroll
  for (int half = 0; half < 2; ++half) {
    const int row = first_row + fragment_row(half);
    if (row >= args.query.rows) continue;
    const auto store = [&](auto* to, auto factor) {
#pragma unroll
      for (int n = 0; n < kSums; ++n) {
        store_pair(to + 8 * n, softmax.values[n][2 * half] * factor(n, 0),
                   softmax.values[n][2 * half + 1] * factor(n, 1));
      }
    };
    const auto unchanged = [](int /*n*/, int /*i*/) { return 1.0F; };
    if (!args.is_last()) {
      store(&args.partial.at(row, column), unchanged);
      if (fragment_column() == 0) args.log_sum_exp.at(row, head) = softmax.log2_total(half) * kLn2;
    } else if (args.gate) {
      uint32_t gates[kSums];  // loaded together, since the compiler keeps a load behind any earlier store
#pragma unroll
      for (int n = 0; n < kSums; ++n) gates[n] = load_pair(&args.gate.at(row, column + 8 * n));
      store(&args.out.at(row, column),
            [&](int n, int i) { return fast_sigmoid(i == 0 ? low_bf16(gates[n]) : high_bf16(gates[n])); });
    } else {
      store(&args.out.at(row, column), unchanged);
    }
  }
}

}  // namespace moat::gpu
