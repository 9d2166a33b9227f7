// Merges the parts of cut items by their log-sum-exps. The blocks that made an item's parts also share its merging, so
// each reads about one part's bytes, whether one item has a hundred parts or a hundred items have two.
#include <algorithm>

#include "backend/gpu/portable/attention_split.h"

namespace moat::gpu {
namespace {

constexpr int kThreads = 384;
constexpr int kSmBlocks = 2;
constexpr int kQuad = 4;            // values that a thread merges
constexpr int kPartsInFlight = 10;  // that a thread loads before it uses any
constexpr int kMaxPartLanes = 16;   // that share a quad; the lanes left then still read whole sectors

struct WeightedQuad {
  float max_log2 = kLowestScore;
  float total = 0;
  float values[kQuad] = {};

  __device__ __forceinline__ void rebase(float new_max) {
    const float decay = fast_exp2(max_log2 - new_max);
    max_log2 = new_max;
    total *= decay;
    for (float& value : values) value *= decay;
  }

  __device__ __forceinline__ void add(float log2_total, float4 quad) {
    const float weight = fast_exp2(log2_total - max_log2);
    total += weight;
    values[0] += weight * quad.x;
    values[1] += weight * quad.y;
    values[2] += weight * quad.z;
    values[3] += weight * quad.w;
  }

  __device__ __forceinline__ void merge_lanes(int lowest_bit) {
    float top = max_log2;
    for (int bit = lowest_bit; bit < kWarpSize; bit *= 2) top = fmaxf(top, shuffle_xor(top, bit));
    rebase(top);
    for (int bit = lowest_bit; bit < kWarpSize; bit *= 2) {
      total += shuffle_xor(total, bit);
      for (float& value : values) value += shuffle_xor(value, bit);
    }
  }
};

// Takes the item's parts first, first + step, and so on.
__device__ __forceinline__ WeightedQuad sum_parts(const AttentionSplit& split, const PartHeader& header, int query,
                                                  int column, int first, int step) {
  WeightedQuad sum;
  for (; first < header.blocks; first += kPartsInFlight * step) {
    float log2_totals[kPartsInFlight];
    float4 quads[kPartsInFlight];
#pragma unroll
    for (int i = 0; i < kPartsInFlight; ++i) {
      const int ordinal = first + i * step;
      const int part = AttentionSplit::part_index(header.first_block + ordinal, header.first_block);
      const int index = part * split.item_queries + query;
      const bool exists = ordinal < header.blocks;
      log2_totals[i] = exists ? split.part_log2_totals[index] : -INFINITY;
      quads[i] =
          exists ? *reinterpret_cast<const float4*>(&split.part_values[index * split.value_dim + column]) : float4{};
    }
    float top = sum.max_log2;
    for (const float log2_total : log2_totals) top = fmaxf(top, log2_total);
    sum.rebase(top);
#pragma unroll
    for (int i = 0; i < kPartsInFlight; ++i) sum.add(log2_totals[i], quads[i]);
  }
  return sum;
}

__device__ __forceinline__ void merge_share(const AttentionSplit& split, const PartHeader& header) {
  int part_lanes = 1;
  int warp_quads = kWarpSize;
  for (; part_lanes < kMaxPartLanes && part_lanes * kPartsInFlight < header.blocks; part_lanes *= 2) warp_quads /= 2;
  const int query_quads = split.value_dim / kQuad;
  const int quads = header.item.queries * query_quads;
  const int share = round_up(ceil_div(quads, header.blocks * static_cast<int>(gridDim.y)), warp_quads);
  const int begin = ((blockIdx.x - header.first_block) * gridDim.y + blockIdx.y) * share;
  const int end = min(begin + share, quads);
  const int part_lane = lane_index() / warp_quads;

  for (int first = begin + warp_index() * warp_quads; first < end; first += kThreads / kWarpSize * warp_quads) {
    const int quad = first + lane_index() % warp_quads;
    const int query = quad / query_quads;
    const int column = quad % query_quads * kQuad;
    WeightedQuad sum = sum_parts(split, header, query, column, quad < end ? part_lane : header.blocks, part_lanes);
    sum.merge_lanes(warp_quads);
    if (quad >= end || part_lane != 0) continue;
    const ResultWriter writer = split.writer(header.item, kNone, query);
    const float scale = normalizer(sum.total);
    writer.store(column, sum.values[0] * scale, sum.values[1] * scale);
    writer.store(column + 2, sum.values[2] * scale, sum.values[3] * scale);
    if (column == 0) writer.store_log2_total(sum.max_log2 + fast_log2(sum.total));
  }
}

__global__ __launch_bounds__(kThreads, kSmBlocks) void merge_parts_kernel(AttentionSplit split) {
  begin_kernel();
  const PartHeader first = split.headers[2 * blockIdx.x];
  const PartHeader second = split.headers[2 * blockIdx.x + 1];
#pragma unroll 1
  for (int i = 0; i < 2; ++i) {
    const PartHeader header = i == 0 ? first : second;
    if (header.blocks > 0) merge_share(split, header);
  }
}

}  // namespace

AttentionSplit place_parts(AttentionSplit split, std::byte* scratch) {
  const size_t part_bytes = sizeof(float) * split.item_queries * (split.value_dim + 1) + sizeof(PartHeader);
  split.blocks = static_cast<int32_t>(std::min<size_t>(split.blocks, kBaseScratchBytes / (2 * part_bytes)));
  const int64_t part_queries = int64_t{2} * split.blocks * split.item_queries;
  split.part_values = reinterpret_cast<float*>(scratch);
  split.part_log2_totals = split.part_values + part_queries * split.value_dim;
  split.headers = reinterpret_cast<PartHeader*>(split.part_log2_totals + part_queries);
  return split;
}

AttentionSplit split_mla(const MlaAttendArgs& args, int32_t item_queries, int32_t blocks, std::byte* scratch) {
  return place_parts({.sequences = args.sequences,
                      .kv_heads = 1,
                      .group = args.heads,
                      .value_dim = kMlaLatentDim,
                      .item_queries = item_queries,
                      .blocks = blocks,
                      .out = args.out,
                      .log_sum_exp = args.log_sum_exp},
                     scratch);
}

void merge_parts(const Gpu& gpu, const AttentionSplit& split) {
  constexpr int kBlockValues = 8192;  // larger parts are shared among several blocks, of one wave
  const int shares = std::min(ceil_div(split.item_queries * split.value_dim, kBlockValues), kSmBlocks);
  launch(gpu, merge_parts_kernel, {.grid = {split.blocks, shares}, .block = {kThreads}}, split);
}

}  // namespace moat::gpu
