#include <algorithm>

#include "backend/gpu/discard.h"
#include "backend/gpu/portable/expert_groups.h"
#include "backend/gpu/portable/kernel.h"
#include "backend/gpu/portable/load_early.h"

namespace moat::gpu {
namespace {

constexpr int kSlicePairs = 4096;
constexpr int kMaxPairsToPrefetchFor = 1024;  // with more, the gain is too small to measure
constexpr int kCombineThreads = 64;
constexpr int kLineValues = kCacheLineBytes / sizeof(Bf16);

// The sum over the threads before this one.
__device__ int64_t block_sum_before(int64_t value, int64_t& total) {
  __shared__ int64_t warp_totals[kMaxBlockWarps];
  const int64_t through_lane = warp_prefix_sum(value);
  if (lane_index() == kWarpSize - 1) warp_totals[warp_index()] = through_lane;
  __syncthreads();
  const int warps = blockDim.x / kWarpSize;
  const int64_t own = lane_index() < warps ? warp_totals[lane_index()] : 0;
  const int64_t through_warp = warp_prefix_sum(own);
  total = shuffle(through_warp, kWarpSize - 1);
  return shuffle(through_warp - own, warp_index()) + through_lane - value;
}

__device__ void prefetch_expert(const ExpertsArgs& args, int pair) {
  constexpr int kPieces = 8;
  constexpr int kPieceBytes = 8 * kKiB;
  if (threadIdx.x >= kPieces) return;
  begin_kernel();
  const int32_t id = args.ids.at(pair / args.ids.cols, pair % args.ids.cols);
  const int offset = threadIdx.x * kPieceBytes;
  if (is_expert(args, id) && offset + kPieceBytes <= args.shape.bytes())
    prefetch_l2(args.experts[id] + offset, kPieceBytes);
}

// A counting sort, with a thread for each expert. Every block counts all pairs and places one slice of them, which
// costs less than a second launch to share the counts. Blocks past the slices prefetch for one pair each.
__global__ __launch_bounds__(kMaxExperts) void group_kernel(ExpertsArgs args, ExpertWork work, int slices) {
  if (const int pair = static_cast<int>(blockIdx.x) - slices; pair >= 0) return prefetch_expert(args, pair);
  __shared__ int32_t counts[kMaxExperts];
  __shared__ int32_t places[kMaxExperts];  // at first, the counts in earlier slices
  const int expert = threadIdx.x;
  const std::byte* weights = expert < args.expert_count ? args.experts[expert] : nullptr;
  counts[expert] = 0;
  places[expert] = 0;
  begin_kernel();
  __syncthreads();

  const int chosen = args.ids.cols;
  const int pairs = args.ids.rows * chosen;
  const int slice_first = blockIdx.x * kSlicePairs;
  const bool is_dense = args.ids.stride == chosen;
  const auto id_of = [&](int pair) {
    return is_dense ? args.ids.data[pair] : args.ids.at(pair / chosen, pair % chosen);
  };
  constexpr int kBatch = 8;  // loads in flight
  for (int first = threadIdx.x; first < pairs; first += kBatch * blockDim.x) {
    int32_t ids[kBatch];
#pragma unroll
    for (int i = 0; i < kBatch; ++i) {
      const int pair = first + i * blockDim.x;
      ids[i] = pair < pairs ? id_of(pair) : kNone;
    }
#pragma unroll
    for (int i = 0; i < kBatch; ++i) {
      const int pair = first + i * blockDim.x;
      if (is_expert(args, ids[i])) atomicAdd(pair < slice_first ? &places[ids[i]] : &counts[ids[i]], 1);
    }
  }
  __syncthreads();

  const int count = counts[expert] + places[expert];
  const int groups = ceil_div(count, work.group_capacity);
  int64_t totals = 0;
  const int64_t before = block_sum_before((int64_t{groups} << 32) + count, totals);
  const auto first_place = static_cast<int32_t>(before);
  places[expert] += first_place;
  __syncthreads();

  for (int pair = slice_first + threadIdx.x; pair < min(pairs, slice_first + kSlicePairs); pair += blockDim.x) {
    const int32_t id = id_of(pair);
    const int32_t place = is_expert(args, id) ? atomicAdd(&places[id], 1) : kNone;
    work.places[pair] = place;
    if (place != kNone) work.rows[place] = pair / chosen;
  }
  if (blockIdx.x != 0) return;

  // Groups of one expert are about equal, so that none fetches the weights for a few pairs.
  const int size = count > 0 ? round_up(ceil_div(count, groups), 8) : 0;
  for (int i = 0; i < groups; ++i) {
    work.groups[(before >> 32) + i] = {weights, first_place + i * size, min(size, count - i * size)};
  }
  for (int i = (totals >> 32) + threadIdx.x; i < work.max_groups; i += blockDim.x) work.groups[i] = {};
  for (int i = threadIdx.x; i < totals >> 32; i += blockDim.x) work.strips_done[i] = 0;
  if (threadIdx.x == 0) *work.queue = {static_cast<int32_t>(totals >> 32), 0};
}

// The neighbouring threads that have read a line of each output share the discarding of those lines.
__device__ void discard_rows(Matrix<Bf16> rows, const int32_t* places, int chosen, int column) {
  constexpr int kLineThreads = kLineValues / kVectorValues;
  if (rows.cols % kLineValues != 0 || reinterpret_cast<uintptr_t>(rows.data) % kCacheLineBytes != 0) return;
#pragma unroll 1
  for (int choice = threadIdx.x % kLineThreads; choice < chosen; choice += kLineThreads) {
    if (places[choice] != kNone) discard_line(&rows.at(places[choice], column - column % kLineValues));
  }
}

__global__ __launch_bounds__(kCombineThreads, 8) void combine_kernel(ExpertsArgs args, ExpertWork work) {
  __shared__ int32_t places[kMaxChosenExperts];
  __shared__ float weights[kMaxChosenExperts];
  allow_next_kernel();
  const int row = blockIdx.x;
  const int chosen = args.ids.cols;
  if (const int choice = threadIdx.x; choice < kMaxChosenExperts) {
    places[choice] = choice < chosen ? load_early(work.places[row * chosen + choice]) : kNone;
    weights[choice] = places[choice] != kNone ? load_early(args.weights.at(row, choice)) : 0;
  }
  __syncthreads();
  wait_for_previous_kernel();

  const int column = (blockIdx.y * kCombineThreads + threadIdx.x) * kVectorValues;
  if (column >= args.out.cols) return;
  constexpr int kBatch = 16;  // loads in flight
  Float8 sums{};
  for (int first = 0; first < chosen; first += kBatch) {
    uint4 bits[kBatch] = {};
#pragma unroll
    for (int i = 0; i < kBatch; ++i) {
      if (places[first + i] != kNone) bits[i] = load16(&work.outputs.at(places[first + i], column));
    }
#pragma unroll
    for (int i = 0; i < kBatch; ++i) {
      const Float8 values = unpack_bf16(bits[i]);
#pragma unroll
      for (int j = 0; j < kVectorValues; ++j) sums[j] = fmaf(weights[first + i], values[j], sums[j]);
    }
  }
  store_float8(&args.out.at(row, column), sums);
  sync_warp();
  discard_rows(work.outputs, places, chosen, column);
}

template <typename T>
T* take(std::byte*& free, int64_t count) {
  T* data = reinterpret_cast<T*>(free);
  free += round_up(count * int64_t{sizeof(T)}, 256);
  return data;
}

}  // namespace

ExpertWork lay_out_expert_work(const ExpertsArgs& args, int32_t group_capacity, std::byte* scratch) {
  const int32_t pairs = args.ids.rows * args.ids.cols;
  const int32_t experts = std::min(pairs, args.expert_count);
  const int32_t max_groups = experts + (pairs - experts) / group_capacity;
  return {.groups = take<ExpertGroup>(scratch, max_groups),
          .max_groups = max_groups,
          .group_capacity = group_capacity,
          .places = take<int32_t>(scratch, pairs),
          .rows = take<int32_t>(scratch, pairs),
          .activated = dense_matrix(take<Bf16>(scratch, int64_t{pairs} * args.shape.inner), pairs, args.shape.inner),
          .outputs = dense_matrix(take<Bf16>(scratch, int64_t{pairs} * args.shape.width), pairs, args.shape.width),
          .queue = take<ExpertQueue>(scratch, 1),
          .strips_done = take<int32_t>(scratch, max_groups)};
}

void group_pairs(const Gpu& gpu, const ExpertsArgs& args, const ExpertWork& work, bool prefetches) {
  const int pairs = work.outputs.rows;
  const int slices = ceil_div(pairs, kSlicePairs);
  const int prefetchers = prefetches && pairs <= kMaxPairsToPrefetchFor ? std::min(pairs, gpu.sm_count - slices) : 0;
  const int threads = std::max(round_up(args.expert_count, kWarpSize), 256);
  launch(gpu, group_kernel, {.grid = {slices + prefetchers}, .block = {threads}}, args, work, slices);
}

void combine_pairs(const Gpu& gpu, const ExpertsArgs& args, const ExpertWork& work) {
  const Extent grid{args.out.rows, ceil_div(args.out.cols, kCombineThreads * kVectorValues)};
  launch(gpu, combine_kernel, {.grid = grid, .block = {kCombineThreads}}, args, work);
}

}  // namespace moat::gpu
