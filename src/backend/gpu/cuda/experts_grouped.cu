// Experts for groups of rows. A block has one group, and each of its warps a strip of that group's expert. Stages of
// the strips and of the group's inputs pass through a ring in shared memory. A block goes on to further strips without
// draining the ring, which keeps the memory busy when strips are as short as the down matrix's.
#include <algorithm>

#include "backend/gpu/cuda/expert_kernels.h"
#include "backend/gpu/cuda/expert_product.h"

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

// A warp's place in its sequence of stages.
template <typename T>
struct Cursor {
  int strip;
  typename T::Stage* stage = dynamic_shared<typename T::Stage>();
  int slot = 0;
  int tile = 0;

  __device__ int tiles(const StripLayout& layout) const { return min(T::kStageTiles, layout.strip_tiles - tile); }

  // Returns whether a strip has ended.
  __device__ bool advance(const StripLayout& layout) {
    const int move = slot == T::kStages - 1 ? 1 - T::kStages : 1;
    slot += move;
    stage += move;
    tile += T::kStageTiles;
    if (tile < layout.strip_tiles) return false;
    tile = 0;
    strip += T::kWarps;
    return true;
  }
};

template <typename T>
struct WeightFetcher {
  Cursor<T> at;
  TileReader<typename T::Tile> reader;

  __device__ __forceinline__ void fetch(const StripLayout& layout) {
    reader.template read<T::kStageTiles>(at.stage->weights[warp_index()],
                                         at.strip < layout.strips ? at.tiles(layout) : 0);
    if (at.advance(layout)) reader.skip((T::kWarps - 1) * layout.strip_tiles);
  }
};

template <typename T>
class InputFetcher {
 public:
  __device__ InputFetcher(const ExpertProduct& product, const ExpertGroup& group)
      : tokens_left_(group.count - own_token()) {
#pragma unroll
    for (int i = 0; i < T::kInputCopies; ++i) {
      const int token = min(own_token() + i * T::kTokensAtOnce, group.count - 1);
      rows_[i] = &product.input.at(product.input_row(group.first + token), own_column());
    }
  }

  __device__ __forceinline__ void fetch(const Cursor<T>& at, int columns) const {
    const int first = at.tile * kTileColumns;
    const int tokens_left = first + own_column() < columns ? tokens_left_ : 0;
#pragma unroll
    for (int i = 0; i < T::kInputCopies; ++i) {
      const int token = i * T::kTokensAtOnce;
      if (token < tokens_left) cp_async(&at.stage->inputs[own_token() + token][own_column()], rows_[i] + first);
    }
  }

 private:
  __device__ static int own_token() { return threadIdx.x / T::kTokenThreads; }
  __device__ static int own_column() { return threadIdx.x % T::kTokenThreads * kVectorValues; }

  int tokens_left_;
  const Bf16* rows_[T::kInputCopies];
};

// Token tiles past the group's end are skipped. Within the last, stale inputs reach only sums that are dropped.
template <typename T>
__device__ __forceinline__ void multiply_tile(const typename T::Stage& stage, int tile, int tokens,
                                              StripSums<T::kTokenTiles>& sums) {
  const TileOperands weights = stage.weights[warp_index()][tile].operands();
  constexpr int kBatch = T::kTokenTiles < 4 ? 1 : 2;  // token tiles to a branch
#pragma unroll
  for (int first = 0; first < T::kTokenTiles; first += kBatch) {
    if (first > 0 && 8 * first >= tokens) continue;
#pragma unroll
    for (int j = first; j < first + kBatch; ++j) {
      uint32_t input[4];
      ldmatrix(input, &stage.inputs[8 * j + lane_index() % 8][tile * kTileColumns + lane_index() / 8 * 8]);
#pragma unroll
      for (int i = 0; i < 4; ++i) {
        mma_bf16(sums.values[i % 2][j], weights.registers[i / 2][i % 2], input[i / 2 * 2], input[i / 2 * 2 + 1]);
      }
    }
  }
}

template <typename T>
__global__ __launch_bounds__(T::kThreads, T::kResidentBlocks) void grouped_kernel(ExpertProduct product,
                                                                                  int group_blocks, int block_passes) {
  const StripLayout& layout = product.layout;
  product.begin();
  const ExpertGroup group = product.group(blockIdx.x / group_blocks);
  if (group.count == 0) return wait_for_previous_kernel();
  const int block_strip = blockIdx.x % group_blocks * block_passes * T::kWarps;
  const int passes = min(block_passes, ceil_div(layout.strips - block_strip, T::kWarps));
  const int steps = passes * ceil_div(layout.strip_tiles, T::kStageTiles);

  Cursor<T> at{block_strip + warp_index()};
  WeightFetcher<T> weights{at, TileReader(layout.strip<typename T::Tile>(group.expert, at.strip))};
  for (int step = 0; step < min(steps, T::kStages - 1); ++step) weights.fetch(layout);
  const InputFetcher<T> inputs(product, group);
  wait_for_previous_kernel();
  Cursor<T> ahead = at;
  for (int step = 0; step < T::kStages - 1; ++step, ahead.advance(layout)) {
    if (step < steps) inputs.fetch(ahead, product.input.cols);
    cp_async_commit();
  }

  for (int steps_to_fetch = steps - (T::kStages - 1), pass = 0; pass < passes; ++pass) {
    const int strip = at.strip;
    StripSums<T::kTokenTiles> sums{};
    do {
      cp_async_wait<T::kStages - 2>();
      __syncthreads();
      if (steps_to_fetch-- > 0) {
        inputs.fetch(weights.at, product.input.cols);
        weights.fetch(layout);
      }
      cp_async_commit();
      const int tiles = strip < layout.strips ? at.tiles(layout) : 0;
#pragma unroll
      for (int tile = 0; tile < T::kStageTiles; ++tile) {
        if (tile < tiles) multiply_tile<T>(*at.stage, tile, group.count, sums);
      }
    } while (!at.advance(layout));
    if (strip < layout.strips) product.store<typename T::Tile>(sums, group, strip);
  }
}

template <typename T>
void run(const Gpu& gpu, const ExpertsArgs& args, std::byte* scratch) {
  run_expert_products(gpu, args, T::kTokens, scratch, [&](const ExpertProduct& product) {
    const int passes = ceil_div(product.layout.strips, T::kWarps);
    const int blocks = ceil_div(passes, ceil_div(kBlockTilesGoal, product.layout.strip_tiles));
    const LaunchShape shape{.grid = {product.max_groups * blocks},
                            .block = {T::kThreads},
                            .shared_bytes = T::kStages * sizeof(typename T::Stage)};
    launch(gpu, grouped_kernel<T>, shape, product, blocks, ceil_div(passes, blocks));
  });
}

}  // namespace

void add_grouped_experts(const ExpertsArgs& args, ExpertKernels& kernels) {
  if (args.shape.format == ExpertFormat::kBf16) {
    kernels.insert(kernels.end(), {{"mma grouped 16", run<Tiling<Bf16Tile, 2, 4, 1, 4, 4>>},
                                   {"mma grouped 64", run<Tiling<Bf16Tile, 8, 8, 1, 4, 2>>}});
    return;
  }
  kernels.insert(kernels.end(), {{"mma grouped 8", run<Tiling<Mxfp4Tile, 1, 4, 4, 3, 6>>},
                                 {"mma grouped 8 deep", run<Tiling<Mxfp4Tile, 1, 2, 4, 4, 8>>},
                                 {"mma grouped 16", run<Tiling<Mxfp4Tile, 2, 4, 4, 3, 5>>},
                                 {"mma grouped 32", run<Tiling<Mxfp4Tile, 4, 4, 4, 3, 4>>},
                                 {"mma grouped 64", run<Tiling<Mxfp4Tile, 8, 8, 2, 4, 2>>}});
}

}  // namespace moat::gpu
