#pragma once

#include "backend/gpu/portable/logit_slices.h"
#include "ops/scratch.h"

// The pass over whole rows that find_cutoffs and score begin with. It gives each slice's part of the softmax, and the
// maximum of each small group of logits. From the maxima, a single block can tell which few groups it has to read.
namespace moat::gpu::sampling {

inline constexpr int kGroupLogits = 32;

struct Softmax {
  float max_logit;
  float mass;  // relative to max_logit
};

// Of some rows, in scratch memory.
struct Summary {
  Matrix<Softmax> slices;
  Matrix<float> group_maxima;  // only for rows that select tokens
};

enum class Purpose { kCutoffs, kScores };

// Weights are exp2((logit - max_logit) * this).
__device__ __forceinline__ float exponent_scale(const Sampler& sampler, Purpose purpose) {
  return purpose == Purpose::kScores || sampler.is_greedy() ? kLog2E : kLog2E / sampler.temperature;
}

__device__ __forceinline__ bool has_filters(const Sampler& sampler) {
  return !sampler.is_greedy() && (sampler.top_k > 0 || sampler.top_p < 1 || sampler.min_p > 0);
}

// Of the block's row. Every warp works it out for itself, in the same order.
__device__ __forceinline__ Softmax merge_slices(const Summary& summary, float scale) {
  const Softmax* slices = summary.slices.row(blockIdx.x);
  float max_logit = -INFINITY;
  for (int i = lane_index(); i < summary.slices.cols; i += kWarpSize) max_logit = fmaxf(max_logit, slices[i].max_logit);
  max_logit = warp_max(max_logit);
  float mass = 0;
  for (int i = lane_index(); i < summary.slices.cols; i += kWarpSize) {
    mass += slices[i].mass * fast_exp2((slices[i].max_logit - max_logit) * scale);
  }
  return {max_logit, warp_sum(mass)};
}

void launch_summary(const Gpu& gpu, LogitRows rows, Matrix<const float> logits, Purpose purpose,
                    const Summary& summary);

// Summarises as many rows at a time as fit in kBaseScratchBytes, and calls finish(first row, their rows, their logits,
// their summary).
template <typename Finish>
void summarize(const Gpu& gpu, LogitRows rows, Matrix<const float> logits, Purpose purpose, std::byte* scratch,
               Finish finish) {
  const int32_t slices = slice_count(logits);
  const int32_t groups = ceil_div(logits.cols, kGroupLogits);
  const int32_t padded_groups = slices * (kSliceLogits / kGroupLogits);
  const auto most_rows =
      static_cast<int32_t>(kBaseScratchBytes / (padded_groups * sizeof(float) + slices * sizeof(Softmax)));
  for (int32_t first = 0; first < logits.rows; first += most_rows) {
    const int32_t count = std::min(most_rows, logits.rows - first);
    const Matrix<float> maxima = {reinterpret_cast<float*>(scratch), count, groups, padded_groups};
    const Summary summary = {dense_matrix(reinterpret_cast<Softmax*>(maxima.row(count)), count, slices), maxima};
    const LogitRows part = {rows.batch_rows + first, rows.rows, rows.samplers};
    launch_summary(gpu, part, logits.row_range(first, count), purpose, summary);
    finish(first, part, logits.row_range(first, count), summary);
  }
}

}  // namespace moat::gpu::sampling
