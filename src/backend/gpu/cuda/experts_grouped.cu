// Experts for groups of rows. A block has one group, and each of its warps a strip of that group's expert. Stages of
// the strips and of the group's inputs pass through a ring in shared memory. A block goes on to further strips without
// draining the ring, which keeps the memory busy when strips are as short as the down matrix's.
#include <algorithm>

#include "backend/gpu/cuda/expert_kernels.h"
#include "backend/gpu/cuda/expert_tiles.h"
#include "backend/gpu/portable/expert_groups.h"

namespace moat::gpu {
namespace {

constexpr int kBlockTilesGoal = 48;  // for each warp

template <typename WeightTile, int TokenTiles, int Warps, int StageTiles, int Stages, int ResidentBlocks>
struct Tiling {
  using Tile = WeightTile;
  static constexpr int kTokenTiles = TokenTiles;
  static constexpr int kTokens = 8 * TokenTiles;
  static constexpr int kWarps = Warps;
  static constexpr int kThreads = Warps * kWarpSize;
  static constexpr int kStageTiles = StageTiles;
  static constexpr int kStages = Stages;
  static constexpr int kResidentBlocks = ResidentBlocks;

  // How threads share the copying of a stage's inputs.
  static constexpr int kTokenThreads = StageTiles * kTileColumns / kVectorValues;
  static constexpr int kTokensAtOnce = kThreads / kTokenThreads;
  static constexpr int kInputCopies = ceil_div(kTokens, kTokensAtOnce);

  struct Stage {
    Tile weights[Warps][StageTiles];
    Bf16 inputs[kTokens][StageTiles * kTileColumns + kVectorValues];  // padded against bank conflicts
  };
};

struct Product {
  bool is_down = false;
  StripLayout layout;
  int32_t passes = 0;  // strips for each warp
  int32_t group_blocks = 0;
  Matrix<const Bf16> input;
  Matrix<Bf16> out;
  const ExpertGroup* groups = nullptr;
  const int32_t* pairs = nullptr;
  int32_t chosen = 0;
  Activation activation;
};

// A warp's place in its sequence of stages.
template <typename T>
struct Cursor {
  int strip;
  int tile = 0;
  int slot = 0;

  __device__ int tiles(const StripLayout& layout) const { return min(T::kStageTiles, layout.strip_tiles - tile); }

  __device__ void advance(const StripLayout& layout) {
    slot = slot + 1 == T::kStages ? 0 : slot + 1;
    tile += T::kStageTiles;
    if (tile < layout.strip_tiles) return;
    tile = 0;
    strip += T::kWarps;
  }
};

template <typename T>
struct Sums {
  float values[T::kTokenTiles][2][4] = {};

  // Token tiles past the group's end are skipped. Within the last, stale inputs reach only sums that are dropped.
  __device__ __forceinline__ void add_tile(const typename T::Stage& stage, int tile, int tokens) {
    const TileOperands weights = stage.weights[warp_index()][tile].operands();
#pragma unroll
    for (int j = 0; j < T::kTokenTiles; ++j) {
      if (j > 0 && 8 * j >= tokens) break;
      uint32_t input[4];
      ldmatrix(input, &stage.inputs[8 * j + lane_index() % 8][tile * kTileColumns + lane_index() / 8 * 8]);
#pragma unroll
      for (int i = 0; i < 4; ++i) {
        mma_bf16(values[j][i % 2], weights.registers[i % 2][i / 2], input[i / 2 * 2], input[i / 2 * 2 + 1]);
      }
    }
  }

  __device__ __forceinline__ void store(const Product& product, const int32_t* out_rows, int tokens, int strip) const {
#pragma unroll
    for (int j = 0; j < 2 * T::kTokenTiles; ++j) {
      const int token = j / 2 * 8 + lane_index() % 4 * 2 + j % 2;
      if (token >= tokens) break;
      const float4 sums = token_sums<typename T::Tile>(values[j / 2][0], values[j / 2][1], j % 2);
      Bf16* row = product.out.row(out_rows[token]);
      if (product.is_down) {
        store_down(row, strip, lane_index() / 4, sums);
      } else {
        store_activated(row, strip, lane_index() / 4, product.activation, sums);
      }
    }
  }
};

__device__ ExpertGroup load_group(const volatile ExpertGroup& group) { return {group.expert, group.first, group.count}; }

template <typename T>
__global__ __launch_bounds__(T::kThreads, T::kResidentBlocks) void grouped_kernel(Product product) {
  using Tile = typename T::Tile;
  __shared__ int32_t out_rows[T::kTokens];
  auto* ring = dynamic_shared<typename T::Stage>();
  const StripLayout& layout = product.layout;

  // The down product starts only once the other has passed its wait, so it can read the groups before its own.
  if (!product.is_down) wait_for_previous_kernel();
  allow_next_kernel();
  const ExpertGroup group = load_group(product.groups[blockIdx.x / product.group_blocks]);
  const int block_strip = blockIdx.x % product.group_blocks * product.passes * T::kWarps;
  const int passes = min(product.passes, ceil_div(layout.strips - block_strip, T::kWarps));
  const int steps = group.count == 0 ? 0 : passes * ceil_div(layout.strip_tiles, T::kStageTiles);

  const auto fetch_weights = [&](const Cursor<T>& at) {
    if (at.strip >= layout.strips) return;
    copy_tiles<T::kStageTiles>(ring[at.slot].weights[warp_index()], layout.strip<Tile>(group.expert, at.strip) + at.tile,
                               at.tiles(layout));
  };
  const Cursor<T> start{block_strip + warp_index()};
  Cursor<T> ahead = start;
  for (int step = 0; step < min(steps, T::kStages - 1); ++step, ahead.advance(layout)) {
    fetch_weights(ahead);
    if (!product.is_down && step == 0) break;  // the rest follow their inputs
  }
  wait_for_previous_kernel();
  if (steps == 0) return;

  const int own_token = threadIdx.x / T::kTokenThreads;
  const int own_column = threadIdx.x % T::kTokenThreads * kVectorValues;
  int32_t input_rows[T::kInputCopies];
#pragma unroll
  for (int i = 0; i < T::kInputCopies; ++i) {
    const int place = group.first + min(own_token + i * T::kTokensAtOnce, group.count - 1);
    input_rows[i] = product.is_down ? place : product.pairs[place] / product.chosen;
  }
  const auto fetch_inputs = [&](const Cursor<T>& at) {
    const int column = at.tile * kTileColumns + own_column;
#pragma unroll
    for (int i = 0; i < T::kInputCopies; ++i) {
      const int token = own_token + i * T::kTokensAtOnce;
      if (token < group.count && column < product.input.cols) {
        cp_async(&ring[at.slot].inputs[token][own_column], &product.input.at(input_rows[i], column));
      }
    }
  };
  ahead = start;
  for (int step = 0; step < T::kStages - 1; ++step, ahead.advance(layout)) {
    if (step < steps) {
      if (!product.is_down && step > 0) fetch_weights(ahead);
      fetch_inputs(ahead);
    }
    cp_async_commit();
  }
  if (const int token = threadIdx.x; token < group.count) {
    out_rows[token] = product.is_down ? product.pairs[group.first + token] : group.first + token;
  }

  Sums<T> sums;
  Cursor<T> at = start;
  for (int step = 0; step < steps; ++step, at.advance(layout), ahead.advance(layout)) {
    cp_async_wait<T::kStages - 2>();
    __syncthreads();
    if (step + T::kStages - 1 < steps) {
      fetch_weights(ahead);
      fetch_inputs(ahead);
    }
    cp_async_commit();
    if (at.strip >= layout.strips) continue;

    if (at.tiles(layout) == T::kStageTiles) {
#pragma unroll
      for (int tile = 0; tile < T::kStageTiles; ++tile) sums.add_tile(ring[at.slot], tile, group.count);
    } else {
#pragma unroll 1
      for (int tile = 0; tile < at.tiles(layout); ++tile) sums.add_tile(ring[at.slot], tile, group.count);
    }
    if (at.tile + T::kStageTiles >= layout.strip_tiles) {
      sums.store(product, out_rows, group.count, at.strip);
      sums = {};
    }
  }
}

template <typename T>
void run(const Gpu& gpu, const ExpertsArgs& args, std::byte* scratch) {
  const ExpertWork work = lay_out_expert_work(args, T::kTokens, scratch);
  const auto multiply = [&](bool is_down, StripLayout layout, Matrix<const Bf16> input, Matrix<Bf16> out) {
    const int all_passes = ceil_div(layout.strips, T::kWarps);
    const int blocks = ceil_div(all_passes, ceil_div(kBlockTilesGoal, layout.strip_tiles));
    const int passes = ceil_div(all_passes, blocks);
    const LaunchShape shape{.grid = {work.max_groups * blocks},
                            .block = {T::kThreads},
                            .shared_bytes = T::kStages * sizeof(typename T::Stage)};
    launch(gpu, grouped_kernel<T>, shape,
           {is_down, layout, passes, blocks, input, out, work.groups, work.pairs, args.ids.cols, args.activation});
  };
  group_pairs(gpu, args, work);
  multiply(false, gate_up_layout(args.shape), args.input, work.activated);
  multiply(true, down_layout(args.shape), work.activated, work.outputs);
  combine_pairs(gpu, args, work);
}

}  // namespace

void grouped_experts(const Gpu& gpu, const ExpertsArgs& args, std::byte* scratch) {
  const int rows_per_expert = args.ids.rows * args.ids.cols / args.expert_count;
  if (args.shape.format == ExpertFormat::kBf16) {
    if (rows_per_expert < 8) return run<Tiling<Bf16Tile, 2, 4, 1, 4, 4>>(gpu, args, scratch);
    return run<Tiling<Bf16Tile, 8, 8, 1, 4, 2>>(gpu, args, scratch);
  }
  // VARIANTS
  if (rows_per_expert < 1) return run<Tiling<Mxfp4Tile, 1, 4, 4, 3, 6>>(gpu, args, scratch);
  if (rows_per_expert < 8) return run<Tiling<Mxfp4Tile, 2, 4, 4, 4, 4>>(gpu, args, scratch);
  if (rows_per_expert < 24) return run<Tiling<Mxfp4Tile, 4, 8, 4, 3, 2>>(gpu, args, scratch);
  run<Tiling<Mxfp4Tile, 8, 8, 2, 4, 2>>(gpu, args, scratch);
}

}  // namespace moat::gpu
