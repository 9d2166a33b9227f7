#include "backend/gpu/portable/logit_summary.h"

namespace moat::gpu::sampling {
namespace {

__global__ void __launch_bounds__(kSliceThreads)
    summary_kernel(const LogitRows rows, const Matrix<const float> logits, Purpose purpose, const Summary summary) {
  begin_kernel();
  const int32_t slot = rows.row(static_cast<int32_t>(blockIdx.x)).slot;
  if (slot == kNone) return;
  const Sampler sampler = rows.samplers[slot];
  if (purpose == Purpose::kScores && sampler.top_logprobs == kNone) return;
  const bool selects = purpose == Purpose::kScores ? sampler.top_logprobs > 0 : has_filters(sampler);
  const float scale = exponent_scale(sampler, purpose);

  for_own_slices(logits, [&](int index) {
    const Slice slice(logits, index);
    if (selects) {
#pragma unroll
      for (int i = 0; i < kThreadLogits; i += 4) {
        const float largest = warp_max<kGroupLogits / 4>(slice.largest(i, 4));
        const TokenId token = slice_token(index, i);
        if (token % kGroupLogits == 0) summary.group_maxima.at(blockIdx.x, token / kGroupLogits) = largest;
      }
    }
    const float max_logit = block_max(slice.largest());
    const float reference = max_logit > -INFINITY ? max_logit : 0.0F;
    float mass = 0;
#pragma unroll
    for (const float logit : slice.values) mass += fast_exp2((logit - reference) * scale);
    mass = block_sum(mass);
    if (threadIdx.x == 0) summary.slices.at(blockIdx.x, index) = {max_logit, mass};
  });
}

}  // namespace

void launch_summary(const Gpu& gpu, LogitRows rows, Matrix<const float> logits, Purpose purpose,
                    const Summary& summary) {
  launch(gpu, summary_kernel, slice_launch(gpu, logits), rows, logits, purpose, summary);
}

}  // namespace moat::gpu::sampling
