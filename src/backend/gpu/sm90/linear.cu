// Products with up to 128 rows, which are bound by reading the weights. As in cuda/skinny_linear.cu, a ring that takes
// nearly all of an SM's shared memory is filled with weights before the previous kernel ends. Here the input is too
// large for every SM to read all of it, so a cluster shares a range of the weights' rows, its blocks divide the
// columns, and they add up their sums through shared memory.
#include "backend/gpu/sm90/linear.h"
#include "backend/gpu/sm90/wgmma_widths.h"

namespace moat::gpu::sm90 {
namespace {

constexpr int kWarpgroupRows = 64;
constexpr int kWarpgroups = 4;
constexpr int kMaxWeightRows = kWarpgroups * kWarpgroupRows;
constexpr int kThreads =
    kWarpgroups * kWarpgroupThreads + 2 * kWarpSize;  // one more warp copies weights, and one inputs
constexpr int kMaxTokens = 128;
constexpr int kMaxStages = 32;
constexpr int kRowBytes = kPanelColumns * sizeof(Bf16);
constexpr int kRun = 4;  // outputs that a thread stores at once

constexpr int kSpareSharedBytes = 20 * 1024;  // lets the small kernels on either side share the SM

struct Plan {
  int32_t splits = 0;
  int32_t block_rows = 0;
  int32_t stage_bytes = 0;
  int32_t stages = 0;

  MOAT_HOST_DEVICE int sums_pitch() const { return block_rows + kRun; }  // against bank conflicts
};

struct Ring {
  Mbarrier filled[kMaxStages];
  Mbarrier emptied[kMaxStages];
};

__device__ __forceinline__ std::byte* weight_panel(const Plan& plan, int stage) {
  return &panel_aligned_shared<std::byte>() + stage * plan.stage_bytes;
}
__device__ __forceinline__ std::byte* input_panel(const Plan& plan, int stage) {
  return weight_panel(plan, stage) + plan.block_rows * kRowBytes;
}

// One thread copies the panels of one operand, each to its place in a stage.
__device__ __forceinline__ void fetch(const Plan& plan, Ring& ring, const CUtensorMap& map, int row, std::byte* place,
                                      int bytes, int first_panel, int panels) {
  for (int lap = 0, step = 0; step < panels; ++lap) {
    for (int stage = 0; stage < plan.stages && step < panels; ++stage, ++step) {
      if (lap > 0) ring.emptied[stage].wait(lap - 1);
      ring.filled[stage].arrive_expecting(bytes);
      load_panel(place + stage * plan.stage_bytes, map, row, (first_panel + step) * kPanelColumns, ring.filled[stage]);
    }
  }
}

// Past the block's last row, a warpgroup reads whatever follows, and those sums are dropped.
template <int kTokenTiles>
__device__ __forceinline__ void multiply(const Plan& plan, Ring& ring, int warpgroup, int panels,
                                         float (&sums)[kTokenTiles][4]) {
  pin(sums);
  for (int step = 0, stage = 0, lap = 0, previous = 0; step < panels; ++step) {
    ring.filled[stage].wait(lap);
    const Descriptor weights = describe_panel(weight_panel(plan, stage) + warpgroup * kWarpgroupRows * kRowBytes);
    const Descriptor inputs = describe_panel(input_panel(plan, stage));
    wgmma_fence();
#pragma unroll
    for (int bytes = 0; bytes < kRowBytes; bytes += 32) wgmma_add(sums, weights + bytes, inputs + bytes);
    wgmma_commit();
    wgmma_wait<1>();
    if (step > 0 && lane_index() == 0) ring.emptied[previous].arrive();
    previous = stage;
    if (++stage == plan.stages) {
      stage = 0;
      ++lap;
    }
  }
  wgmma_wait<0>();
  pin(sums);
}

__device__ __forceinline__ float4 operator+(float4 a, float4 b) { return {a.x + b.x, a.y + b.y, a.z + b.z, a.w + b.w}; }

__device__ __forceinline__ void store_run(const LinearArgs& product, int token, int column, float4 sums) {
  if (product.out_f32) {
    auto& out = reinterpret_cast<float4&>(product.out_f32.at(token, column));
    out = product.accumulate ? out + sums : sums;
    return;
  }
  auto& out = reinterpret_cast<uint2&>(product.out.at(token, column));
  if (product.accumulate) sums = sums + float4{low_bf16(out.x), high_bf16(out.x), low_bf16(out.y), high_bf16(out.y)};
  out = {pack_bf16(sums.x, sums.y), pack_bf16(sums.z, sums.w)};
}

// Each block of the cluster takes some of the tokens.
__device__ __forceinline__ void add_and_store(const Plan& plan, const StackedProducts& products, float* shared) {
  const int runs = plan.block_rows / kRun;
  const int tokens_at_once = kThreads / runs;
  const int row = threadIdx.x % runs * kRun;
  if (static_cast<int>(threadIdx.x) >= tokens_at_once * runs) return;
  products.at_output(blockIdx.y * plan.block_rows + row, [&](const LinearArgs& product, int column) {
    for (int token = threadIdx.x / runs * plan.splits + blockIdx.x; token < products.input.rows;
         token += tokens_at_once * plan.splits) {
      auto* own = reinterpret_cast<float4*>(shared + token * plan.sums_pitch() + row);
      float4 sums{};
      if (plan.splits == 1) {
        sums = *own;
      } else {
#pragma unroll 2
        for (int rank = 0; rank < plan.splits; rank += 2)
          sums = sums + (*in_block(own, rank) + *in_block(own, rank + 1));
      }
      store_run(product, token, column, sums);
    }
  });
}

template <int kTokens>
__global__ __launch_bounds__(kThreads, 1) void linear_kernel(const __grid_constant__ CUtensorMap weight,
                                                             const __grid_constant__ CUtensorMap input,
                                                             const __grid_constant__ StackedProducts products,
                                                             Plan plan) {
  __shared__ Ring ring;
  allow_next_kernel();
  const int warpgroups = ceil_div(plan.block_rows, kWarpgroupRows);
  if (threadIdx.x < kMaxStages) {
    ring.filled[threadIdx.x].init(2);
    ring.emptied[threadIdx.x].init(warpgroups * kWarpgroupWarps);
    fence_async_proxy();
  }
  __syncthreads();

  const int all_panels = ceil_div(products.weight.cols, kPanelColumns);
  const int first_panel = all_panels * blockIdx.x / plan.splits;
  const int panels = all_panels * (blockIdx.x + 1) / plan.splits - first_panel;
  const int warpgroup = warpgroup_index();
  float sums[kTokens / 8][4] = {};
  if (warpgroup < warpgroups) {
    multiply(plan, ring, warpgroup, panels, sums);
  } else if (threadIdx.x == kWarpgroups * kWarpgroupThreads) {
    fetch(plan, ring, weight, blockIdx.y * plan.block_rows, weight_panel(plan, 0), plan.block_rows * kRowBytes,
          first_panel, panels);
  } else if (threadIdx.x == kWarpgroups * kWarpgroupThreads + kWarpSize) {
    wait_for_previous_kernel();
    fetch(plan, ring, input, 0, input_panel(plan, 0), kTokens * kRowBytes, first_panel, panels);
  }
  sync_warp();
  wait_for_previous_kernel();
  __syncthreads();

  float* shared = dynamic_shared<float>();  // as [token][weight row]
#pragma unroll
  for (int half = 0; half < 2; ++half) {
    const int row = warp_index() * 16 + half * 8 + lane_index() / 4;
    if (row >= plan.block_rows) break;
    float* own = shared + lane_index() % 4 * 2 * plan.sums_pitch() + row;
#pragma unroll
    for (int i = 0; i < kTokens / 4; ++i) own[(i / 2 * 8 + i % 2) * plan.sums_pitch()] = sums[i / 2][2 * half + i % 2];
  }
  sync_warp();
  if (plan.splits == 1) {
    __syncthreads();
  } else {
    sync_cluster();
  }
  add_and_store(plan, products, shared);
  if (plan.splits > 1) sync_cluster();  // others may still be reading this block's sums
}

template <typename T>
bool has_aligned_runs(Matrix<T> out) {
  return reinterpret_cast<uintptr_t>(out.data) % (kRun * sizeof(T)) == 0 && out.stride % kRun == 0;
}

int block_rows(const Gpu& gpu, int weight_rows, int splits) {
  // A cluster lies within one group of SMs, and the groups' sizes are even but not all multiples of four.
  const int sms = splits <= 2 ? gpu.sm_count : gpu.sm_count * 10 / 11;
  return round_up(ceil_div(weight_rows, sms / splits), 8);
}

// The fewest bytes into an SM, counting those of the sums twice.
int choose_splits(const Gpu& gpu, const StackedProducts& products) {
  const auto cost = [&](int splits) {
    const int rows = block_rows(gpu, products.weight.rows, splits);
    const int tokens = products.input.rows;
    if (rows > kMaxWeightRows) return INT32_MAX;
    return (rows + std::max(tokens, 16)) * products.weight.cols / splits * 2 +
           (splits > 1 ? 64 * 1024 + 8 * rows * tokens : 0);
  };
  return std::ranges::min({1, 2, 4}, {}, cost);
}

template <int kTokens>
void launch_for(const Gpu& gpu, const StackedProducts& products, Plan plan) {
  constexpr int kOverrunBytes = (kWarpgroupRows - std::min(kTokens, kWarpgroupRows)) * kRowBytes;
  plan.stage_bytes = (plan.block_rows + kTokens) * kRowBytes;
  plan.stages = std::min({(gpu.max_shared_bytes - kSpareSharedBytes - kOverrunBytes) / plan.stage_bytes, kMaxStages,
                          ceil_div(products.weight.cols, plan.splits * kPanelColumns)});
  const int ring_bytes = plan.stages * plan.stage_bytes + kOverrunBytes + kPanelAlignment;
  const LaunchShape shape{.grid = {plan.splits, ceil_div(products.weight.rows, plan.block_rows)},
                          .block = {kThreads},
                          .shared_bytes = std::max(ring_bytes, kTokens * plan.sums_pitch() * int{sizeof(float)}),
                          .cluster = {plan.splits}};
  launch(gpu, linear_kernel<kTokens>, shape, panel_map(products.weight, plan.block_rows),
         panel_map(products.input, kTokens), products, plan);
}

}  // namespace

bool try_linears(const Gpu& gpu, const StackedProducts& products) {
  const auto suits = [](const LinearArgs& product) {
    return product.weight.rows % kRun == 0 && has_aligned_runs(product.out) && has_aligned_runs(product.out_f32);
  };
  const int tokens = products.input.rows;
  if (tokens > kMaxTokens || !std::ranges::all_of(products.parts, suits)) return false;
  const int splits = choose_splits(gpu, products);
  const Plan plan{.splits = splits, .block_rows = block_rows(gpu, products.weight.rows, splits)};
  if (plan.block_rows > kMaxWeightRows) return false;
  const auto launch_kernel = tokens <= 16   ? launch_for<16>
                             : tokens <= 32 ? launch_for<32>
                             : tokens <= 64 ? launch_for<64>
                                            : launch_for<kMaxTokens>;
  launch_kernel(gpu, products, plan);
  return true;
}

}  // namespace moat::gpu::sm90
