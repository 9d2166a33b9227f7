// Flash attention on wgmma. A block has one head of 128 rows, and takes keys in tiles of 128. One thread feeds two
// stages of shared memory by TMA, and two warpgroups have 64 rows each.
//
// The tensor cores stay busy during the softmax in two ways. A warpgroup issues a tile's scores together with the
// previous tile's values, and the two warpgroups take turns to issue.
//
// When the rows are too few to fill the GPU, a cluster of blocks shares their keys, and merges through shared memory.
#include "backend/gpu/sm90/mla.h"

#include <algorithm>

#include "backend/gpu/cuda/mla_slice.h"
#include "backend/gpu/sm90/wgmma.h"

namespace moat::gpu::sm90 {
namespace {

constexpr int kConsumers = 2;  // warpgroups
constexpr int kConsumerThreads = kConsumers * kWarpgroupThreads;
constexpr int kConsumerWarps = kConsumers * kWarpgroupWarps;
constexpr int kThreads = kConsumerThreads + kWarpgroupThreads;
constexpr int kBlockRows = kConsumerWarps * kBandRows;
constexpr int kTileKeys = 128;
constexpr int kStages = 2;
constexpr int kMaxSplits = 8;
constexpr int kOwnPanels = kMlaHeadDim / kPanelColumns;
constexpr int kKeyPanels = kMlaQueryDim / kPanelColumns;
constexpr int kSums = kMlaHeadDim / 8;
constexpr int kFirstTurnBarrier = 1;  // one for each consumer
constexpr int kConsumersBarrier = kFirstTurnBarrier + kConsumers;
static_assert(kBlockRows == kTileKeys, "queries and keys have panels of one size");

using Panel = Bf16[kTileKeys][kPanelColumns];

struct Maps {
  CUtensorMap query;
  CUtensorMap key_value;
  CUtensorMap shared_key;
};

// Hands stages back and forth between the producer and the consumers. A block counts its tiles from 0.
struct StageBarriers {
  Mbarrier filled[kStages];
  Mbarrier emptied[kStages];

  __device__ __forceinline__ void init() {
    for (Mbarrier& barrier : filled) barrier.init(1);
    for (Mbarrier& barrier : emptied) barrier.init(kConsumerWarps);
  }
  __device__ __forceinline__ Mbarrier& begin_filling(unsigned tile, int bytes) {
    emptied[tile % kStages].wait(tile / kStages - 1);
    filled[tile % kStages].arrive_expecting(bytes);
    return filled[tile % kStages];
  }
  __device__ __forceinline__ void wait_until_filled(unsigned tile) { filled[tile % kStages].wait(tile / kStages); }
  __device__ __forceinline__ void release(unsigned tile) {
    if (lane_index() == 0) emptied[tile % kStages].arrive();
  }
};

// Each consumer thread's unfinished softmax, for the other blocks of its cluster.
struct Handover {
  float4 values[kSums][kConsumerThreads];
  float4 max_scores_and_totals[kConsumerThreads];
};

struct Shared {
  Panel queries[kKeyPanels];
  union {
    Panel keys[kStages][kKeyPanels];
    Handover handover;
  };
  Panel values[kStages][kOwnPanels];
  Mbarrier queries_filled;
  StageBarriers key_barriers;
  StageBarriers value_barriers;
};

struct Work {
  int head;
  int first_row;
  int first_key;
  int tiles;
};

// The last rows see the most keys, so their blocks start first.
__device__ __forceinline__ Work own_work(const MlaAttendSliceArgs& args) {
  const int first_row = (gridDim.z - 1 - blockIdx.z) * kBlockRows;
  const unsigned tiles = ceil_div(visible_keys(args, first_row + kBlockRows - 1), kTileKeys);
  const int first_tile = tiles * blockIdx.x / gridDim.x;
  const int end_tile = tiles * (blockIdx.x + 1) / gridDim.x;
  return {static_cast<int>(blockIdx.y), first_row, first_tile * kTileKeys, end_tile - first_tile};
}

// Keys run one tile ahead of values, as the consumers use them.
__device__ __forceinline__ void produce(Shared& shared, const Maps& maps, const Work& work) {
  if (work.tiles == 0) return;
  shared.queries_filled.arrive_expecting(sizeof(shared.queries));
  for (int i = 0; i < kKeyPanels; ++i) {
    load_panel(shared.queries[i], maps.query, work.first_row, work.head * kMlaQueryDim + i * kPanelColumns,
               shared.queries_filled);
  }
  const auto load_own = [&](Panel* panels, int tile, int column, Mbarrier& filled) {
    for (int i = 0; i < kOwnPanels; ++i) {
      load_panel(panels[i], maps.key_value, work.first_key + tile * kTileKeys,
                 work.head * 2 * kMlaHeadDim + column + i * kPanelColumns, filled);
    }
  };
#pragma unroll 1
  for (int tile = 0; tile <= work.tiles; ++tile) {
    if (tile < work.tiles) {
      Panel* panels = shared.keys[tile % kStages];
      Mbarrier& filled = shared.key_barriers.begin_filling(tile, sizeof(shared.keys[0]));
      load_own(panels, tile, 0, filled);
      load_panel(panels[kOwnPanels], maps.shared_key, work.first_key + tile * kTileKeys, 0, filled);
    }
    if (const int previous = tile - 1; previous >= 0) {
      load_own(shared.values[previous % kStages], previous, kMlaHeadDim,
               shared.value_barriers.begin_filling(previous, sizeof(shared.values[0])));
    }
  }
}

class Consumer {
 public:
  __device__ __forceinline__ Consumer(Shared& shared, SliceSoftmax& softmax, int group)
      : shared_(shared), softmax_(softmax), group_(group) {}

  // The keys that the band's first row sees count from the block's first key. They may run past `keys`, which is where
  // the slice ends.
  __device__ __forceinline__ void attend(int tiles, int first_row_sees, int keys) {
    const auto weigh = [&](int tile) {
      pin(scores_);
      shared_.key_barriers.release(tile);
      const int first_key = tile * kTileKeys;
      if (first_key + kTileKeys > min(first_row_sees, keys)) {
        softmax_.mask(scores_, min(first_row_sees + fragment_row(0), keys) - first_key,
                      min(first_row_sees + fragment_row(1), keys) - first_key);
      }
      softmax_.weigh(scores_, kMlaScoreScale * kLog2E, decay_);
      // Waiting here, in a loop, keeps the assembler from moving the wait for the values ahead of the softmax.
      pin(scores_);
      if (tile + 1 < tiles) shared_.key_barriers.wait_until_filled(tile + 1);
    };

    if (group_ == kConsumers - 1) pass_turn();
    shared_.queries_filled.wait(0);
    shared_.key_barriers.wait_until_filled(0);
    issue_scores(0);
    pass_turn();
    wgmma_wait<0>();
    weigh(0);
    prepare_values();
#pragma unroll 1
    for (int tile = 1; tile < tiles; ++tile) {
      issue_scores(tile);
      issue_values(tile - 1);
      pass_turn();
      wgmma_wait<1>();
      weigh(tile);
      finish_values(tile - 1);
      prepare_values();
    }
    issue_values(tiles - 1);
    finish_values(tiles - 1);
    if (group_ == 0) take_turn();  // leaves no barrier half way
  }

 private:
  __device__ __forceinline__ void take_turn() const {
    named_barrier_wait(kFirstTurnBarrier + group_, kConsumerThreads);
  }
  __device__ __forceinline__ void pass_turn() const {
    named_barrier_arrive(kFirstTurnBarrier + (group_ ^ 1), kConsumerThreads);
  }

  __device__ __forceinline__ void issue_scores(unsigned tile) {
    const Descriptor queries = describe_panel(shared_.queries[0][group_ * kBlockRows / kConsumers]);
    const Descriptor keys = describe_panel(shared_.keys[tile % kStages]);
    take_turn();
    wgmma_fence();
#pragma unroll
    for (int step = 0; step < kMlaQueryDim / 16; ++step) {
      const int offset = step_offset<Panel>(step);
      wgmma(scores_, queries + offset, keys + offset, step > 0);
    }
    wgmma_commit();
  }

  __device__ __forceinline__ void prepare_values() {
#pragma unroll
    for (int step = 0; step < kTileKeys / 16; ++step) pack_weights(weights_[step], scores_, step);
    pin(weights_);
    scale_rows(softmax_.values, decay_);
    pin(softmax_.values);
  }

  __device__ __forceinline__ void issue_values(unsigned tile) {
    const Descriptor values = describe_panel(shared_.values[tile % kStages], sizeof(Panel));
    shared_.value_barriers.wait_until_filled(tile);
    wgmma_fence();
#pragma unroll
    for (int step = 0; step < kTileKeys / 16; ++step) {
      wgmma<true>(softmax_.values, weights_[step], values + step * 16 * kPanelColumns * sizeof(Bf16));
    }
    wgmma_commit();
  }

  __device__ __forceinline__ void finish_values(unsigned tile) {
    wgmma_wait<0>();
    pin(softmax_.values);
    shared_.value_barriers.release(tile);
  }

  Shared& shared_;
  SliceSoftmax& softmax_;
  int group_;
  float scores_[kTileKeys / 8][4];
  uint32_t weights_[kTileKeys / 16][4];
  float decay_[2];
};

// The cluster's blocks deal the bands out among themselves. True for the warp that gets its band's whole softmax.
__device__ __forceinline__ bool merge_cluster(Handover& handover, SliceSoftmax& softmax) {
  const int thread = threadIdx.x;
  const bool is_owner = warp_index() % gridDim.x == blockIdx.x;
  named_barrier_wait(kConsumersBarrier, kConsumerThreads);  // the keys are no longer needed
  if (!is_owner) {
    handover.max_scores_and_totals[thread] = {softmax.max_score[0], softmax.max_score[1], softmax.total[0],
                                              softmax.total[1]};
#pragma unroll
    for (int n = 0; n < kSums; ++n) {
      const auto& sums = softmax.values[n];
      handover.values[n][thread] = {sums[0], sums[1], sums[2], sums[3]};
    }
  }
  sync_cluster();
#pragma unroll 1
  for (unsigned distance = 1; is_owner && distance < gridDim.x; ++distance) {
    const Handover& other = *in_block(&handover, (blockIdx.x + distance) % gridDim.x);
    const float4 summary = other.max_scores_and_totals[thread];
    const float other_max[2] = {summary.x, summary.y};
    const float other_total[2] = {summary.z, summary.w};
    float decay[2];
    float weight[2];
#pragma unroll
    for (int half = 0; half < 2; ++half) {
      decay[half] = softmax.raise_max(half, other_max[half]);
      weight[half] = fast_exp2(other_max[half] - softmax.max_score[half]);
      softmax.total[half] += weight[half] * other_total[half];
    }
    scale_rows(softmax.values, decay);
#pragma unroll
    for (int n = 0; n < kSums; ++n) {
      const float4 values = other.values[n][thread];
      softmax.values[n][0] += weight[0] * values.x;
      softmax.values[n][1] += weight[0] * values.y;
      softmax.values[n][2] += weight[1] * values.z;
      softmax.values[n][3] += weight[1] * values.w;
    }
  }
  sync_cluster();  // a block's shared memory ends with the block
  return is_owner;
}

__device__ __forceinline__ void consume(Shared& shared, const MlaAttendSliceArgs& args, const Work& work, int group) {
  const int band_row = work.first_row + shuffle(warp_index(), 0) * kBandRows;
  SliceSoftmax softmax;
  if (blockIdx.x == 0) resume_band(softmax, args, band_row, work.head);
  if (work.tiles > 0) {
    const int first_position = args.key_position + work.first_key;
    Consumer consumer(shared, softmax, group);
    consumer.attend(work.tiles, args.query_position + band_row + 1 - first_position,
                    args.key_value.rows - work.first_key);
  }
  if (gridDim.x > 1 && !merge_cluster(shared.handover, softmax)) return;
  softmax.finish();
  store_band(softmax, args, band_row, work.head);
}

__global__ __launch_bounds__(kThreads, 1) void mla_attend_slice_kernel(const __grid_constant__ Maps maps,
                                                                       const MlaAttendSliceArgs args) {
  auto& shared = panel_aligned_shared<Shared>();
  if (threadIdx.x == 0) {
    shared.queries_filled.init(1);
    shared.key_barriers.init();
    shared.value_barriers.init();
    fence_async_proxy();
  }
  __syncthreads();
  begin_kernel();
  const Work work = own_work(args);
  if (const int group = warpgroup_index(); group == kConsumers) {
    shrink_registers<24>();
    if (threadIdx.x == kConsumerThreads) produce(shared, maps, work);
  } else {
    grow_registers<240>();
    consume(shared, args, work, group);
  }
}

// The number of blocks to share a head's rows that ends soonest, by a count of waves and tiles.
int choose_splits(const Gpu& gpu, int items, int tiles) {
  constexpr int kFixedTiles = 3;  // a block's start and end take as long as this many
  const auto duration = [&](int splits) {
    // A cluster must fit within one group of 16 or 18 SMs, which leaves some over.
    const int clusters = std::max((splits <= 2 ? gpu.sm_count : gpu.sm_count * 10 / 11) / splits, 1);
    return ceil_div(items, clusters) * (ceil_div(tiles, splits) + kFixedTiles);
  };
  int best = 1;
  for (int splits = 2; splits <= kMaxSplits; splits *= 2) {
    if (duration(splits) * 20 < duration(best) * 19) best = splits;
  }
  return best;
}

}  // namespace

void mla_attend_slice(const Gpu& gpu, const MlaAttendSliceArgs& args) {
  if (args.query.rows == 0) return;
  // Tokens past the last row may hold NaN, which a weight of 0 would not hide. Outside a map, they read as zeros.
  const int keys = std::clamp(args.query_position + args.query.rows - args.key_position, 1, args.key_value.rows);
  const Maps maps{panel_map(args.query, kBlockRows), panel_map(args.key_value.top(keys), kTileKeys),
                  panel_map(args.shared_key.top(keys), kTileKeys)};
  const int row_blocks = ceil_div(args.query.rows, kBlockRows);
  const int splits = choose_splits(gpu, row_blocks * args.heads, ceil_div(keys, kTileKeys));
  launch(gpu, mla_attend_slice_kernel,
         {.grid = {splits, args.heads, row_blocks},
          .block = {kThreads},
          .shared_bytes = sizeof(Shared) + kPanelAlignment,
          .cluster = {splits}},
         maps, args);
}

}  // namespace moat::gpu::sm90
