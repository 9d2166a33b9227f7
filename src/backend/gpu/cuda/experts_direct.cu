// Experts for a few rows, where latency is everything. Nothing is sorted, and a strip is divided among warps so that
// all SMs have work and nearly every byte is requested at once.
#include <algorithm>

#include "backend/gpu/cuda/expert_kernels.h"
#include "backend/gpu/cuda/expert_tiles.h"
#include "backend/gpu/portable/expert_groups.h"
#include "backend/gpu/portable/load_early.h"

namespace moat::gpu {
namespace {

constexpr int kMaxRows = 16;
constexpr int kGateUpWarps = 8;

// One warp's product of a run of tiles with one token, through shared memory of its own.
template <typename Tile>
class WarpStream {
 public:
  static constexpr int kStageTiles = sizeof(Tile) < 1024 ? 2 : 1;
  static constexpr int kStages = sizeof(Tile) < 1024 ? 7 : 4;

  MOAT_HOST_DEVICE static int ring_tiles(int most_tiles) {
    return most_tiles < kStages * kStageTiles ? most_tiles : kStages * kStageTiles;
  }
  MOAT_HOST_DEVICE static int shared_bytes(int most_tiles) {
    return ring_tiles(most_tiles) * sizeof(Tile) + most_tiles * kTileColumns * sizeof(Bf16);
  }

  __device__ WarpStream(int tiles, int most_tiles)
      : tiles_(tiles),
        ring_(reinterpret_cast<Tile*>(dynamic_shared() + warp_index() * shared_bytes(most_tiles))),
        input_(reinterpret_cast<Bf16*>(ring_ + ring_tiles(most_tiles))) {}

  __device__ void fetch_input(const Bf16* input) const {
    for (int i = lane_index() * kVectorValues; i < tiles_ * kTileColumns; i += kWarpSize * kVectorValues) {
      cp_async(input_ + i, input + i);
    }
    cp_async_commit();
  }

  __device__ void fetch_weights(const Tile* weights) {
    weights_ = TileReader<Tile>(weights);
#pragma unroll
    for (int stage = 0; stage < kStages; ++stage) fetch_stage(stage * kStageTiles, stage * kStageTiles);
  }

  // Every lane gets the sums of its four rows.
  __device__ float4 multiply() {
    float sums[2][4] = {};
    for (int first = 0, slot = 0; first < tiles_; first += kStageTiles) {
      cp_async_wait<kStages - 1>();
      sync_warp();
#pragma unroll
      for (int i = 0; i < kStageTiles; ++i) {
        if (first + i >= tiles_) break;
        uint32_t input[4];
        ldmatrix(input, input_ + (first + i) * kTileColumns + lane_index() / 8 * 8);
        const TileOperands weights = ring_[slot + i].operands();
#pragma unroll
        for (int j = 0; j < 4; ++j) {
          mma_bf16(sums[j % 2], weights.registers[j / 2][j % 2], input[j / 2 * 2], input[j / 2 * 2 + 1]);
        }
      }
      sync_warp();
      fetch_stage(slot, first + kStages * kStageTiles);
      slot = slot + kStageTiles == kStages * kStageTiles ? 0 : slot + kStageTiles;
    }
    return token_sums<Tile>(sums[0], sums[1], 0);
  }

 private:
  __device__ void fetch_stage(int slot, int first) {
    if (first < tiles_) weights_.template read<kStageTiles>(ring_ + slot, min(kStageTiles, tiles_ - first));
    cp_async_commit();
  }

  int tiles_;
  Tile* ring_;
  Bf16* input_;
  TileReader<Tile> weights_;
};

// The first warp gets the sums over all warps, dealt to its lanes in the same way.
__device__ float4 sum_over_warps(float4 sums) {
  __shared__ float4 partials[kMaxChosenExperts][kWarpSize / 4];
  if (lane_index() % 4 == 0) partials[warp_index()][lane_index() / 4] = sums;
  __syncthreads();
  if (warp_index() != 0) return {};
  float4 total{};
  for (int warp = lane_index() % 4; warp < static_cast<int>(blockDim.x / kWarpSize); warp += 4) {
    const float4 part = partials[warp][lane_index() / 4];
    total = {total.x + part.x, total.y + part.y, total.z + part.z, total.w + part.w};
  }
  return {warp_sum<4>(total.x), warp_sum<4>(total.y), warp_sum<4>(total.z), warp_sum<4>(total.w)};
}

__device__ bool stores_sums() { return threadIdx.x < kWarpSize && lane_index() % 4 == 0; }

// Only the table's whole vectors, since it need not be aligned to one.
__device__ void prefetch_expert_table(const ExpertsArgs& args) {
  const int skipped = reinterpret_cast<uintptr_t>(args.experts) % sizeof(uint4) == 0 ? 0 : 1;
  const int vectors = (args.expert_count - skipped) / 2;
  if (vectors > 0) prefetch_l2(args.experts + skipped, vectors * sizeof(uint4));
}

// A block has one strip for one pair, and its warps divide the columns.
template <typename Tile>
__global__ __launch_bounds__(kGateUpWarps* kWarpSize, 3) void gate_up_kernel(ExpertsArgs args, Matrix<Bf16> activated) {
  const int strip = blockIdx.x;
  const int choice = blockIdx.y;
  const int row = blockIdx.z;
  if (threadIdx.x == 0 && strip == 0 && choice == 0) prefetch_expert_table(args);
  wait_for_previous_kernel();
  allow_next_kernel();  // only now, so that down_kernel may read the ids before its own wait

  const StripLayout layout = gate_up_layout(args.shape);
  const int32_t id = args.ids.at(row, choice);
  if (!is_expert(args, id)) return;
  const std::byte* expert = args.experts[id];
  const int share = ceil_div(layout.strip_tiles, kGateUpWarps);
  const int first = min(warp_index() * share, layout.strip_tiles);
  WarpStream<Tile> stream(min(share, layout.strip_tiles - first), share);
  stream.fetch_input(args.input.row(row) + first * kTileColumns);
  stream.fetch_weights(layout.strip<Tile>(expert, strip) + first);

  const float4 sums = sum_over_warps(stream.multiply());
  if (stores_sums()) {
    store_activated(activated.row(row * args.ids.cols + choice), strip, args.activation, sums);
  }
}

// A block has one strip for one row, and a warp for each of its experts.
template <typename Tile>
__global__ __launch_bounds__(kMaxChosenExperts* kWarpSize) void down_kernel(ExpertsArgs args,
                                                                            Matrix<const Bf16> activated) {
  allow_next_kernel();
  const int strip = blockIdx.x;
  const int choice = warp_index();
  const int row = blockIdx.y;
  const StripLayout layout = down_layout(args.shape);
  const int32_t id = load_early(args.ids.at(row, choice));
  const bool is_used = is_expert(args, id);
  WarpStream<Tile> stream(is_used ? layout.strip_tiles : 0, layout.strip_tiles);
  if (is_used) stream.fetch_weights(layout.strip<Tile>(args.experts[id], strip));
  wait_for_previous_kernel();

  stream.fetch_input(activated.row(row * args.ids.cols + choice));
  const float weight = is_used ? args.weights.at(row, choice) : 0;
  cp_async_wait<0>();
  const float4 own = stream.multiply();
  const float4 sums = sum_over_warps({weight * own.x, weight * own.y, weight * own.z, weight * own.w});
  if (stores_sums()) store_down(args.out.row(row), strip, sums);
}

template <typename Tile>
int gate_up_shared_bytes(const ExpertsArgs& args) {
  return kGateUpWarps * WarpStream<Tile>::shared_bytes(ceil_div(gate_up_layout(args.shape).strip_tiles, kGateUpWarps));
}

template <typename Tile>
int down_shared_bytes(const ExpertsArgs& args) {
  return args.ids.cols * WarpStream<Tile>::shared_bytes(down_layout(args.shape).strip_tiles);
}

template <typename Tile>
void run(const Gpu& gpu, const ExpertsArgs& args, std::byte* scratch) {
  const int rows = args.ids.rows;
  const int chosen = args.ids.cols;
  const Matrix<Bf16> activated = dense_matrix(reinterpret_cast<Bf16*>(scratch), rows * chosen, args.shape.inner);
  launch(gpu, gate_up_kernel<Tile>,
         {.grid = {gate_up_layout(args.shape).strips, chosen, rows},
          .block = {kGateUpWarps * kWarpSize},
          .shared_bytes = gate_up_shared_bytes<Tile>(args)},
         args, activated);
  launch(gpu, down_kernel<Tile>,
         {.grid = {down_layout(args.shape).strips, rows},
          .block = {chosen * kWarpSize},
          .shared_bytes = down_shared_bytes<Tile>(args)},
         args, activated);
}

template <typename Tile>
void add_if_it_fits(const Gpu& gpu, const ExpertsArgs& args, ExpertKernels& kernels) {
  constexpr int kStaticBytes = kMaxChosenExperts * kStripRows * sizeof(float);
  if (std::max(gate_up_shared_bytes<Tile>(args), down_shared_bytes<Tile>(args)) + kStaticBytes <=
      gpu.max_shared_bytes) {
    kernels.push_back({"mma direct", run<Tile>});
  }
}

}  // namespace

void add_direct_experts(const Gpu& gpu, const ExpertsArgs& args, ExpertKernels& kernels) {
  if (args.ids.rows > kMaxRows) return;
  if (args.shape.format == ExpertFormat::kBf16) return add_if_it_fits<Bf16Tile>(gpu, args, kernels);
  add_if_it_fits<Mxfp4Tile>(gpu, args, kernels);
}

}  // namespace moat::gpu
