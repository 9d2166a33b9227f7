// Flash attention over the pages of a GQA cache. The heads that share a kv head are stacked, so that they read it once.
#include "backend/gpu/cuda/attention_split.h"
#include "backend/gpu/cuda/cuda_ops.h"
#include "backend/gpu/cuda/flash.h"

namespace moat::gpu {
namespace {

constexpr int kWarps = 4;
constexpr int kThreads = kWarps * kWarpSize;
constexpr int kItemQueries = kWarps * kBandRows;
constexpr int kStartTiles = 2;
constexpr int kBlocksPerSm = 3;
static_assert(kFlashKeys == kPageTokens);

template <int kDim>
__device__ __forceinline__ void attend_segment(const GqaAttendArgs& args, const AttentionSplit& split,
                                               const Segment& segment) {
  using Band = FlashBand<kDim, kDim>;
  const AttentionItem& item = segment.item;
  const auto visible_keys = [&](int query) {
    return args.causal ? segment.context + split.row_in_sequence(item, query) + 1 : segment.keys;
  };

  Band band;
#pragma unroll
  for (int half = 0; half < 2; ++half) {
    const int query = warp_index() * kBandRows + fragment_row(half);
    if (query < item.queries) band.set_query(half, split.locate(args.query, kDim, item, query), visible_keys(query));
  }

  const int keys = visible_keys(item.queries - 1);
  const int32_t* pages = args.page_table.row(segment.slot);
  band.attend(segment.first_tile, min(segment.end_tile, ceil_div(keys, kFlashKeys)), rsqrtf(float{kDim}) * kLog2E,
              [&](typename Band::Stage& stage, int tile) {
                const int32_t index = pages[tile] * kPageTokens;
                const int valid = keys - tile * kFlashKeys;
                copy_tile<kThreads, kDim>(stage.keys, 0, args.cache.key(index, item.kv_head), kDim, valid);
                copy_tile<kThreads, kDim>(stage.values, 0, args.cache.value(index, item.kv_head), kDim, valid);
              });

#pragma unroll
  for (int half = 0; half < 2; ++half) {
    const int query = warp_index() * kBandRows + fragment_row(half);
    if (query >= item.queries) continue;
    const ResultWriter writer = split.writer(item, segment.part, query);
    writer.store_row(0, band.softmax.values, half);
    if (fragment_column() == 0) writer.store_log2_total(band.softmax.log2_total(half));
  }
}

template <int kDim>
__global__ __launch_bounds__(kThreads, kBlocksPerSm) void gqa_attend_kernel(GqaAttendArgs args, AttentionSplit split) {
  begin_kernel();
  SegmentWalk<kFlashKeys, kItemQueries, kStartTiles> walk(split);
  for (Segment segment; walk.next(split, segment);) {
    attend_segment<kDim>(args, split, segment);
    __syncthreads();  // the next segment overwrites the stages
  }
}

template <int kDim>
void attend(const Gpu& gpu, const GqaAttendArgs& args, const AttentionSplit& split) {
  launch(gpu, gqa_attend_kernel<kDim>,
         {.grid = {split.blocks}, .block = {kThreads}, .shared_bytes = FlashBand<kDim, kDim>::kSharedBytes}, args,
         split);
}

}  // namespace

void CudaOps::gqa_attend(const GqaAttendArgs& args) {
  if (args.sequences.count == 0) return;
  note_kernel("gqa_attend", "mma");
  const AttentionSplit split = place_parts({.sequences = args.sequences,
                                            .kv_heads = args.cache.kv_heads,
                                            .group = args.heads / args.cache.kv_heads,
                                            .value_dim = args.cache.head_dim,
                                            .item_queries = kItemQueries,
                                            .blocks = kBlocksPerSm * gpu().sm_count,
                                            .out = args.out},
                                           scratch(kBaseScratchBytes));
  (args.cache.head_dim == 64 ? attend<64> : attend<128>)(gpu(), args, split);
  merge_parts(gpu(), split);
}

}  // namespace moat::gpu
