// A block for each row. The experts are dealt into as many groups as a warp has lanes. The k-th best of the groups'
// bests is a bar that at least k experts reach, and seldom many more: about 22 for 16 of 896. Each of those then counts
// how many beat it, which is its place.
#include "backend/gpu/portable/kernel.h"
#include "backend/gpu/portable/portable_ops.h"

namespace moat::gpu {
namespace {

constexpr int kThreads = 256;
constexpr int kWarps = kThreads / kWarpSize;
constexpr int kExpertsPerThread = kMaxExperts / kThreads;
static_assert(kMaxChosenExperts <= kWarpSize);

// Ordered as the merits are, with NaN as minus infinity. Never 0, which stands for no expert.
__device__ uint32_t ordered_bits(float merit) {
  const uint32_t bits = __float_as_uint(fmaxf(merit, -INFINITY) + 0.0F);
  return (bits & 0x80000000U) != 0 ? ~bits : bits | 0x80000000U;
}

__device__ uint32_t find_bar(uint32_t own_best, int chosen) {
  __shared__ uint32_t bests[kWarps][kWarpSize];
  bests[warp_index()][lane_index()] = own_best;
  __syncthreads();
  uint32_t group_best = 0;
#pragma unroll
  for (int warp = 0; warp < kWarps; ++warp) group_best = max(group_best, bests[warp][lane_index()]);
  int as_good = 0;
#pragma unroll
  for (int lane = 0; lane < kWarpSize; ++lane) as_good += shuffle(group_best, lane) >= group_best ? 1 : 0;
  return warp_max(as_good >= chosen ? group_best : 0U);
}

__global__ __launch_bounds__(kThreads) void route_kernel(RouteArgs args) {
  __shared__ uint64_t candidates[kMaxExperts];  // the merit over the id's complement, so that no two are equal
  __shared__ float gates[kMaxExperts];
  __shared__ int candidate_count;
  __shared__ int32_t winners[kMaxChosenExperts];
  const int thread = threadIdx.x;
  const int row = blockIdx.x;
  const int experts = args.logits.cols;
  const int chosen = args.ids.cols;

  allow_next_kernel();
  float biases[kExpertsPerThread];
#pragma unroll
  for (int i = 0; i < kExpertsPerThread; ++i) {
    const int expert = i * kThreads + thread;
    biases[i] = args.bias != nullptr && expert < experts ? args.bias[expert] : 0;
  }
  if (thread == 0) candidate_count = 0;
  wait_for_previous_kernel();

  const bool is_padding = args.rows[row].slot == kNone;
  float logits[kExpertsPerThread];
#pragma unroll
  for (int i = 0; i < kExpertsPerThread; ++i) logits[i] = args.logits.at(row, min(i * kThreads + thread, experts - 1));

  uint32_t merits[kExpertsPerThread];
  uint32_t best = 0;
#pragma unroll
  for (int i = 0; i < kExpertsPerThread; ++i) {
    const int expert = i * kThreads + thread;
    const float gate = sigmoid(logits[i]);
    gates[expert] = gate;
    merits[i] = expert < experts && !is_padding ? ordered_bits(gate + biases[i]) : 0;
    best = max(best, merits[i]);
  }

  const uint32_t bar = max(find_bar(best, chosen), 1U);
#pragma unroll
  for (int i = 0; i < kExpertsPerThread; ++i) {
    const uint32_t expert = i * kThreads + thread;
    if (merits[i] >= bar) candidates[atomicAdd(&candidate_count, 1)] = uint64_t{merits[i]} << 32 | ~expert;
  }
  __syncthreads();

  const int count = candidate_count;
  for (int i = thread; i < count; i += kThreads) {
    const uint64_t own = candidates[i];
    int place = 0;
#pragma unroll 8
    for (int other = 0; other < count; ++other) place += candidates[other] > own ? 1 : 0;
    if (place < chosen) winners[place] = static_cast<int32_t>(~own);
  }
  __syncthreads();

  if (thread >= kWarpSize) return;
  const int32_t expert = thread < chosen && !is_padding ? winners[thread] : kNone;
  const float gate = expert != kNone ? gates[expert] : 0;
  // The tiny term keeps the weights finite when every gate underflows.
  const float total = args.renormalize ? warp_sum(gate) + 1e-20F : 1;
  if (thread >= chosen) return;
  args.ids.at(row, thread) = expert;
  args.weights.at(row, thread) = args.scale * gate * fast_reciprocal(total);
}

}  // namespace

void PortableOps::route(const RouteArgs& args) {
  note_kernel("route", "portable");
  launch(gpu(), route_kernel, {.grid = {args.logits.rows}, .block = {kThreads}}, args);
}

}  // namespace moat::gpu
