#include "backend/gpu/portable/logit_summary.h"
#include "backend/gpu/portable/portable_ops.h"

// A row's best n tokens lie in its best n groups, so a block picks those groups by their maxima, and reads only them.
namespace moat::gpu {
namespace sampling {
namespace {

constexpr int kThreads = kMaxTopLogprobs * kGroupLogits;
static_assert(kThreads % kWarpSize == 0);

// NaN comes last.
__device__ __forceinline__ Ranked ranked_logit(float logit, int32_t index) {
  return ranked(fmaxf(logit, -INFINITY), index);
}

// Gives this thread the index of the best group but `rank`, or kNone.
__device__ __forceinline__ int32_t pick_group(const float* maxima, int groups, int count, int rank) {
  const auto own_best_below = [&](Ranked limit) {
    Ranked best = 0;
    for (int group = static_cast<int>(threadIdx.x); group < groups; group += kThreads) {
      const Ranked entry = ranked(maxima[group], group);
      if (entry < limit) best = Max{}(best, entry);
    }
    return best;
  };
  int32_t picked = kNone;
  Ranked own = own_best_below(~Ranked{0});
  for (int i = 0; i < count; ++i) {
    const Ranked best = block_reduce(own, Max{}, Ranked{0});
    if (i == rank) picked = ranked_index(best);
    if (own == best) own = own_best_below(best);
  }
  return picked;
}

__global__ void __launch_bounds__(kThreads) score_kernel(const ScoreArgs args, const Summary summary) {
  begin_kernel();
  const int32_t slot = args.rows.row(static_cast<int32_t>(blockIdx.x)).slot;
  if (slot == kNone) return;
  const int count = args.rows.samplers[slot].top_logprobs;
  if (count == kNone) return;

  const float* logits = args.logits.row(blockIdx.x);
  const Softmax softmax = merge_slices(summary, kLog2E);
  const auto logprob = [&](TokenId token) {
    return token == kNone ? NAN : logits[token] - softmax.max_logit - logf(softmax.mass);
  };
  TokenScore& score = args.scores[blockIdx.x];
  const int thread = static_cast<int>(threadIdx.x);
  if (thread == 0) score.logprob = logprob(args.tokens[blockIdx.x]);
  if (count == 0) return;

  const int32_t group =
      pick_group(summary.group_maxima.row(blockIdx.x), summary.group_maxima.cols, count, thread / kGroupLogits);
  const TokenId token = group * kGroupLogits + thread % kGroupLogits;
  Ranked own = group != kNone && token < args.logits.cols ? ranked_logit(logits[token], token) : 0;
  TokenId picked = kNone;
  for (int rank = 0; rank < count; ++rank) {
    const Ranked best = block_reduce(own, Max{}, Ranked{0});
    if (rank == thread) picked = ranked_index(best);
    if (own == best) own = 0;
  }
  if (thread >= count) return;
  score.top_tokens[thread] = picked;
  score.top_logprobs[thread] = logprob(picked);
}

}  // namespace
}  // namespace sampling

void PortableOps::score(const ScoreArgs& args) {
  using namespace sampling;
  note_kernel("score", "portable group maxima");
  summarize(gpu(), args.rows, args.logits, Purpose::kScores, scratch(kBaseScratchBytes),
            [&](int32_t first, LogitRows rows, Matrix<const float> logits, const Summary& summary) {
              launch(gpu(), score_kernel, {.grid = {logits.rows}, .block = {kThreads}},
                     {rows, logits, args.tokens + first, args.scores + first}, summary);
            });
}

}  // namespace moat::gpu
