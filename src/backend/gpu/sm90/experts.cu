// MXFP4 experts for long prefills. Weights are widened in registers as wgmma's first operand, and a group's tokens are
// its second, in shared memory. The instruction's width follows the group's size, so little work goes to padding.
//
// A block stays on its SM and takes items in turn, each one group with eight strips. One warpgroup gathers inputs and
// copies weights into a ring, running ahead into the next item. Each warp of the other two multiplies one strip.
#include <algorithm>

#include "backend/gpu/cuda/expert_kernels.h"
#include "backend/gpu/cuda/expert_product.h"
#include "backend/gpu/sm90/experts.h"
#include "backend/gpu/sm90/wgmma_widths.h"

namespace moat::gpu::sm90 {
namespace {

constexpr int kItemStrips = 2 * kWarpgroupWarps;
constexpr int kThreads = 3 * kWarpgroupThreads;
constexpr int kStageTiles = 2;
constexpr int kStageColumns = kStageTiles * kTileColumns;  // one panel
constexpr int kTokenBytes = kStageColumns * sizeof(Bf16);
constexpr int kMaxTokens = kMaxWgmmaColumns;
constexpr int kMaxStages = 16;

using StageWeights = Mxfp4Tile[kItemStrips][kStageTiles];

struct Barriers {
  Mbarrier filled[kMaxStages];
  Mbarrier emptied[kMaxStages];
};

struct RingShape {
  int32_t stages = 0;
  int32_t tokens = 0;

  MOAT_HOST_DEVICE int stage_bytes() const {
    return round_up(tokens * kTokenBytes + int{sizeof(StageWeights)}, kPanelAlignment);
  }
};

// A thread's place in the ring.
struct Cursor {
  RingShape shape;
  Barriers& barriers;
  std::byte* ring = &panel_aligned_shared<std::byte>();
  int slot = 0;
  int lap = 0;

  __device__ std::byte* inputs() const { return ring + slot * shape.stage_bytes(); }
  __device__ StageWeights& weights() const {
    return *reinterpret_cast<StageWeights*>(inputs() + shape.tokens * kTokenBytes);
  }
  __device__ Mbarrier& filled() const { return barriers.filled[slot]; }
  __device__ Mbarrier& emptied() const { return barriers.emptied[slot]; }

  __device__ void advance() {
    if (++slot < shape.stages) return;
    slot = 0;
    ++lap;
  }
};

__device__ __forceinline__ int items_per_group(const ExpertProduct& product) {
  return ceil_div(product.layout.strips, kItemStrips);
}

__device__ __forceinline__ ExpertGroup group_of_item(const ExpertProduct& product, int item) {
  const int index = item / items_per_group(product);
  return index < product.max_groups ? product.group(index) : ExpertGroup{};
}

// Calls visit(group, first strip) for each of the block's items. The next group is loaded meanwhile.
template <typename Visit>
__device__ __forceinline__ void for_each_item(const ExpertProduct& product, Visit visit) {
  ExpertGroup next = group_of_item(product, blockIdx.x);
  for (int item = blockIdx.x; next.count > 0; item += gridDim.x) {
    const ExpertGroup group = next;
    next = group_of_item(product, item + gridDim.x);
    visit(group, item % items_per_group(product) * kItemStrips);
  }
}

__device__ __forceinline__ void fetch_item(const ExpertProduct& product, const ExpertGroup& group, int first_strip,
                                           Cursor& at) {
  constexpr int kTokenThreads = kStageColumns / kVectorValues;
  constexpr int kTokensAtOnce = kWarpgroupThreads / kTokenThreads;
  constexpr int kCopies = kMaxTokens / kTokensAtOnce;
  constexpr int kStripBytes = kStageTiles * sizeof(Mxfp4Tile);
  const int own_token = threadIdx.x / kTokenThreads;
  const int own_vector = threadIdx.x % kTokenThreads;
  const int swizzled = own_token * kTokenBytes + (own_vector ^ own_token % 8) * sizeof(uint4);
  const int tokens_left = group.count - own_token;
  const auto row_bytes = static_cast<uint32_t>(product.input.stride * sizeof(Bf16));
  uint32_t rows[kCopies];
#pragma unroll
  for (int i = 0; i < kCopies; ++i) {
    rows[i] = i * kTokensAtOnce < tokens_left ? product.input_row(group.first + own_token + i * kTokensAtOnce) : 0;
  }

  // Two lanes of each warp copy a strip each.
  const int own_strip = 2 * warp_index() + lane_index();
  const bool has_strip = lane_index() < 2 && first_strip + own_strip < product.layout.strips;
  const auto* weights = product.layout.strip<Mxfp4Tile>(group.expert, first_strip + own_strip);
  const auto* input = reinterpret_cast<const std::byte*>(product.input.data + own_vector * kVectorValues);
#pragma unroll 1
  for (int tile = 0; tile < product.layout.strip_tiles; tile += kStageTiles, at.advance()) {
    at.emptied().wait(at.lap - 1);
    if (lane_index() < 2) at.filled().arrive_expecting(has_strip ? kStripBytes : 0);
    if (has_strip) stream_bytes(at.weights()[own_strip], weights, kStripBytes, at.filled());
    std::byte* target = at.inputs() + swizzled;
#pragma unroll
    for (int i = 0; i < kCopies; ++i) {
      if (i * kTokensAtOnce < tokens_left) {
        cp_async(target + i * kTokensAtOnce * kTokenBytes, input + uint64_t{rows[i]} * row_bytes);
      }
    }
    at.filled().arrive_after_cp_async();
    weights += kStageTiles;
    input += kTokenBytes;
  }
}

// Each half of a tile is widened while the one before it is multiplied.
template <int kTokens>
__device__ __forceinline__ StripSums<kTokens / 8> multiply_strip(int tiles, int own_strip, Cursor& at) {
  StripSums<kTokens / 8> sums{};
  pin(sums.values[0]);
  pin(sums.values[1]);
#pragma unroll 1
  for (int first = 0; first < tiles; first += kStageTiles, at.advance()) {
    at.filled().wait(at.lap);
    fence_async_proxy();
    const Descriptor inputs = describe_panel(at.inputs());
#pragma unroll
    for (int tile = 0; tile < kStageTiles; ++tile) {
      TileOperands weights = at.weights()[own_strip][tile].operands();
#pragma unroll
      for (int half = 0; half < 2; ++half) {
        pin(weights.registers[half]);
        wgmma_fence();
        wgmma_add(sums.values[0], weights.registers[half][0], inputs + (2 * tile + half) * 32);
        wgmma_add(sums.values[1], weights.registers[half][1], inputs + (2 * tile + half) * 32);
        wgmma_commit();
        if constexpr (kTokens > 96) wgmma_wait<1>();  // frees registers, of which narrower products have enough
      }
    }
    // With a product in flight from one round to the next, the compiler runs short of registers and serialises all.
    wgmma_wait<0>();
    if (lane_index() == 0) at.emptied().arrive();
  }
  pin(sums.values[0]);
  pin(sums.values[1]);
  return sums;
}

template <int kTokens = kMaxTokens>
__device__ __forceinline__ void multiply_item(const ExpertProduct& product, const ExpertGroup& group, int first_strip,
                                              Cursor& at) {
  if constexpr (kTokens > 16) {
    if (group.count <= kTokens - 16) return multiply_item<kTokens - 16>(product, group, first_strip, at);
  }
  __builtin_assume(group.count > kTokens - 16);
  const int own_strip = warp_index() - kWarpgroupWarps;
  const auto sums = multiply_strip<kTokens>(product.layout.strip_tiles, own_strip, at);
  if (first_strip + own_strip < product.layout.strips) product.store<Mxfp4Tile>(sums, group, first_strip + own_strip);
}

__global__ __launch_bounds__(kThreads, 1) void grouped_kernel(ExpertProduct product, RingShape shape) {
  __shared__ Barriers barriers;
  if (threadIdx.x < kMaxStages) {
    barriers.filled[threadIdx.x].init(kWarpgroupThreads + kItemStrips);
    barriers.emptied[threadIdx.x].init(kItemStrips);
    fence_async_proxy();
  }
  __syncthreads();
  product.begin();
  wait_for_previous_kernel();

  Cursor at{shape, barriers};
  const int warpgroup = warpgroup_index();
  if (warpgroup == 0) {
    shrink_registers<56>();
    for_each_item(product,
                  [&](const ExpertGroup& group, int first_strip) { fetch_item(product, group, first_strip, at); });
    cp_async_commit();
    cp_async_wait<0>();
  } else {
    grow_registers<224>();
    for_each_item(product, [&](ExpertGroup group, int first_strip) {
      group.count = shuffle(group.count, 0);  // so that the compiler knows that the warp does not diverge
      multiply_item(product, group, first_strip, at);
    });
  }
}

void run(const Gpu& gpu, const ExpertsArgs& args, std::byte* scratch) {
  // Smaller groups leave room for more stages, which they need, being bound by memory.
  RingShape ring{.tokens = std::min(round_up(2 * rows_per_expert(args) + 16, 16), kMaxTokens)};
  const int ring_bytes = gpu.max_shared_bytes - int{sizeof(Barriers)} - kPanelAlignment;
  ring.stages = std::min(ring_bytes / ring.stage_bytes(), kMaxStages);
  const LaunchShape shape{
      .grid = {gpu.sm_count}, .block = {kThreads}, .shared_bytes = ring.stages * ring.stage_bytes() + kPanelAlignment};
  run_expert_products(gpu, args, ring.tokens, scratch,
                      [&](const ExpertProduct& product) { launch(gpu, grouped_kernel, shape, product, ring); });
}

}  // namespace

void add_grouped_experts(const ExpertsArgs& args, ExpertKernels& kernels) {
  if (args.shape.format == ExpertFormat::kMxfp4 && takes_widths(args.shape)) kernels.push_back({"wgmma grouped", run});
}

}  // namespace moat::gpu::sm90
