#include "backend/gpu/portable/logit_slices.h"
#include "backend/gpu/portable/portable_ops.h"
#include "base/random.h"

// Each slice finds its own winner, and a warp then compares a row's. Noise is dear, so it is worked out in three
// stages: not at all for a token that is too far down to win; as a bound, from one fast logarithm; and exactly, only if
// that bound reaches a score that some token has.
namespace moat::gpu {
namespace sampling {
namespace {

struct alignas(16) SliceWinner {
  float reference;  // the logit that the score is relative to
  float score;
  TokenId token;  // kNone if the slice keeps nothing
  bool has_nan;
  bool has_finite;
};

__device__ __forceinline__ float inverse_temperature(const Sampler& sampler) {
  return sampler.is_greedy() ? 1.0F : 1.0F / sampler.temperature;
}

// Never NaN, even between infinities.
__device__ __forceinline__ float tempered(float logit, float reference, float scale) {
  return logit == reference ? 0.0F : (logit - reference) * scale;
}

// -log(1 - u) is at least u. The slack covers the rounding of both this and the exact score.
__device__ __forceinline__ float noise_bound(uint64_t key, uint64_t token) {
  return fmaf(-kLn2, fast_log2(random_uniform(key, token)), 1e-3F);
}

// `merits` are tempered logits, relative to a kept one. Returns 0 if this thread cannot have the winner.
__device__ __forceinline__ Ranked best_with_noise(const float (&merits)[kThreadLogits], int slice, uint64_t key) {
  float bounds[kThreadLogits];
  float best_bound = -INFINITY;
  // Four at a time, so that their arithmetic overlaps. Tokens are a constant apart, and so are their hashes' first
  // steps.
  const uint64_t first_token = static_cast<uint32_t>(slice_token(slice, 0));
#pragma unroll
  for (int first = 0; first < kThreadLogits; first += 4) {
    const float largest = fmaxf(fmaxf(merits[first], merits[first + 1]), fmaxf(merits[first + 2], merits[first + 3]));
#pragma unroll
    for (int i = first; i < first + 4; ++i) bounds[i] = -INFINITY;
    if (largest < kMinGumbelNoise - kMaxGumbelNoise) continue;
#pragma unroll
    for (int i = first; i < first + 4; ++i) {
      bounds[i] = merits[i] + noise_bound(key, first_token + (slice_token(0, i) - slice_token(0, 0)));
      best_bound = fmaxf(best_bound, bounds[i]);
    }
  }
  float best_merit = -INFINITY;
  int best_index = 0;
#pragma unroll
  for (int i = 0; i < kThreadLogits; ++i) {
    if (bounds[i] != best_bound) continue;
    best_merit = merits[i];
    best_index = i;
  }
  const TokenId favourite = best_bound > -INFINITY ? slice_token(slice, best_index) : kNone;
  const float score = favourite == kNone ? -INFINITY : best_merit + gumbel_noise(key, favourite);
  const float bar = warp_max(score);
  if (favourite == kNone || best_bound < bar) return 0;

  Ranked best = ranked(score, favourite);
  uint32_t rivals = 0;
#pragma unroll
  for (int i = 0; i < kThreadLogits; ++i)
    rivals |= bounds[i] >= bar && slice_token(slice, i) != favourite ? 1U << i : 0U;
  for (; rivals != 0; rivals &= rivals - 1) {
    const int rival = __ffs(static_cast<int>(rivals)) - 1;
    float merit = 0;
#pragma unroll
    for (int i = 0; i < kThreadLogits; ++i) merit = i == rival ? merits[i] : merit;
    const TokenId token = slice_token(slice, rival);
    best = Max{}(best, ranked(merit + gumbel_noise(key, token), token));
  }
  return best;
}

__device__ __forceinline__ Ranked first_best(const float (&merits)[kThreadLogits], int slice) {
  Ranked best = 0;
#pragma unroll
  for (int i = kThreadLogits - 1; i >= 0; --i) {
    if (merits[i] == 0) best = ranked(0.0F, slice_token(slice, i));
  }
  return best;
}

__global__ void __launch_bounds__(kSliceThreads) draw_slices_kernel(const DrawArgs args, SliceWinner* winners) {
  begin_kernel();
  const Row row = args.rows.row(static_cast<int32_t>(blockIdx.x));
  if (row.slot == kNone) return;
  const Sampler& sampler = args.rows.samplers[row.slot];
  const Cutoff cutoff = args.cutoffs != nullptr ? args.cutoffs[blockIdx.x] : Cutoff{-INFINITY};
  const float scale = inverse_temperature(sampler);
  const uint64_t key = noise_key(sampler.seed, row.position);
  const bool is_greedy = sampler.is_greedy();

  for_own_slices(args.logits, [&](int index) {
    const Slice slice(args.logits, index);
    const float reference = args.cutoffs != nullptr ? cutoff.max_logit : block_max(slice.largest());
    bool has_nan = false;
    bool has_finite = false;
    float merits[kThreadLogits];
#pragma unroll
    for (int i = 0; i < kThreadLogits; ++i) {
      const float logit = slice.values[i];
      has_nan |= logit != logit;
      has_finite |= fabsf(logit) < INFINITY;
      merits[i] = logit > -INFINITY && logit >= cutoff.min_logit ? tempered(logit, reference, scale) : -INFINITY;
    }
    Ranked best = is_greedy ? first_best(merits, index) : best_with_noise(merits, index, key);
    constexpr Ranked kFailed = ~Ranked{0};
    best = block_reduce(has_nan ? kFailed : best, Max{}, Ranked{0});
    has_finite = __syncthreads_or(has_finite) != 0;
    if (threadIdx.x != 0) return;
    winners[blockIdx.x * slice_count(args.logits) + index] = {reference, ranked_merit(best), ranked_index(best),
                                                              best == kFailed, has_finite};
  });
}

__global__ void __launch_bounds__(kWarpSize) draw_rows_kernel(const DrawArgs args, const SliceWinner* winners) {
  begin_kernel();
  const int slices = slice_count(args.logits);
  winners += blockIdx.x * slices;
  float max_logit = -INFINITY;
  for (int i = lane_index(); i < slices; i += kWarpSize) max_logit = fmaxf(max_logit, winners[i].reference);
  max_logit = warp_max(max_logit);
  const int32_t slot = args.rows.row(static_cast<int32_t>(blockIdx.x)).slot;
  if (slot == kNone) return;

  const float scale = inverse_temperature(args.rows.samplers[slot]);
  Ranked best = 0;
  bool has_nan = false;
  bool has_finite = false;
  for (int i = lane_index(); i < slices; i += kWarpSize) {
    const SliceWinner winner = winners[i];
    has_nan |= winner.has_nan;
    has_finite |= winner.has_finite;
    if (winner.token == kNone) continue;
    best = Max{}(best, ranked(tempered(winner.reference, max_logit, scale) + winner.score, winner.token));
  }
  best = warp_max(best);
  const bool failed = ballot(has_nan) != 0 || ballot(has_finite) == 0;
  if (lane_index() == 0) args.tokens.at(blockIdx.x, 0) = failed ? kNone : ranked_index(best);
}

}  // namespace
}  // namespace sampling

void PortableOps::draw(const DrawArgs& args) {
  using namespace sampling;
  note_kernel("draw", "portable slices");
  auto* winners =
      reinterpret_cast<SliceWinner*>(scratch(args.logits.rows * sizeof(SliceWinner) * slice_count(args.logits)));
  launch(gpu(), draw_slices_kernel, slice_launch(gpu(), args.logits), args, winners);
  launch(gpu(), draw_rows_kernel, {.grid = {args.logits.rows}, .block = {kWarpSize}}, args, winners);
}

}  // namespace moat::gpu
