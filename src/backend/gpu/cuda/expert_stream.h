#pragma once

#include <algorithm>

#include "backend/gpu/cuda/expert_fetcher.h"
#include "backend/gpu/portable/expert_choice.h"

// Both products of the MXFP4 experts in one kernel, whose blocks stay on their SMs, so that the weights stream without
// a break. One warp fills a ring in shared memory (expert_fetcher.h), and each of the others multiplies one strip of
// every stage by the group's tokens, at the least width that holds them. No warp waits for its neighbours.
//
// A tiling T is a StreamTiling with these for one kind of matrix instruction:
//   kLeastPanels                                   1 if the last stage of a strip may be short, or else kPanels
//   multiply<kCount>(at, own, first panel, sums)   adds that many panels of a stage to the sums
//   settle(sums)                                   comes before the first stage of a strip and after the last
namespace moat::gpu {

// Where a lane finds its operands in a stage.
struct StageOffsets {
  int codes;
  int scales;
  int inputs[kPanelTiles];  // for ldmatrix

  template <typename Stage>
  __device__ __forceinline__ TileOperands weights(const RingCursor<Stage>& at, int tile) const {
    const int offset = tile * sizeof(Mxfp4Tile);
    return Mxfp4Tile::widen(*at.template at<uint4>(codes + offset), *at.template at<uint32_t>(scales + offset));
  }
};

template <typename T, int kTokens = T::kTokens>
__device__ __forceinline__ void multiply_pass(const StreamArgs& args, const StreamPass& pass, int warp,
                                              const StageOffsets& own, RingCursor<typename T::Stage>& at) {
  if constexpr (kTokens > T::kTokenStep) {
    constexpr int kFewer = kTokens - T::kTokenStep;
    if (pass.count <= kFewer) return multiply_pass<T, kFewer>(args, pass, warp, own, at);
  }
  sync_warp();
  const bool is_down = pass.group == kNone;
  const StripLayout& layout = is_down ? args.down.layout : args.gate_up.layout;
  StripSums<kTokens / 8> sums{};
  T::settle(sums);
  int tiles_left = layout.strip_tiles;
#pragma unroll 1
  do {
    at.wait_until_filled();
    if (T::kLeastPanels == T::kPanels || tiles_left >= T::kStageTiles) {
      T::template multiply<T::kPanels>(at, own, 0, sums);
    } else {
#pragma unroll 1
      for (int panel = 0; panel < tiles_left / kPanelTiles; ++panel) T::template multiply<1>(at, own, panel, sums);
    }
    sync_warp();
    if (is_elected()) at.stage().emptied.arrive();
    at.advance();
    tiles_left -= T::kStageTiles;
  } while (tiles_left > 0);
  T::settle(sums);

  // Each branch ends by joining the lanes, or the compiler gives up the registers that a whole warp shares.
  const int strip = pass.first_strip + warp;
  const ExpertGroup group{nullptr, pass.first_place, pass.count};
  if (strip >= layout.strips) return sync_warp();
  if (is_down) {
    args.down.store_as<true, Mxfp4Tile, kTokens - T::kTokenStep>(sums, group, strip);
    return sync_warp();
  }
  args.gate_up.store_as<false, Mxfp4Tile, kTokens - T::kTokenStep>(sums, group, strip);
  sync_warp();
  if (is_elected()) add_and_release(args.strips_done[pass.group]);
  sync_warp();
}

template <typename T>
__device__ __forceinline__ void multiply_passes(const StreamArgs& args, int warp, RingCursor<typename T::Stage> at) {
  const int lane = lane_index();
  const int strip = sizeof(T::Stage::inputs) + warp * T::kStageTiles * sizeof(Mxfp4Tile);
  const StageOffsets own{kept(strip + lane * sizeof(uint4)),
                         kept(strip + sizeof(Mxfp4Tile::codes) + lane / 4 * sizeof(uint32_t)),
                         {kept(offset_in_panel(lane % 8, lane / 8)), kept(offset_in_panel(lane % 8, 4 + lane / 8))}};
  for (;;) {
    sync_warp();
    at.wait_until_filled();
    const StreamPass read = at.stage().pass;
    const StreamPass pass{shuffle(read.group, 0), read.first_place, shuffle(read.count, 0),
                          shuffle(read.first_strip, 0)};
    if (pass.count == 0) return;
    multiply_pass<T>(args, pass, warp, own, at);
  }
}

template <typename T>
__global__ __launch_bounds__(T::kThreads, T::kResidentBlocks) void streamed_experts_kernel(
    [[maybe_unused]] const __grid_constant__ StreamArgs args) {
#if !defined(__CUDA_ARCH__) || __CUDA_ARCH__ >= 900
  using Stage = typename T::Stage;
  std::byte* start = dynamic_shared();
  auto* ring = reinterpret_cast<Stage*>(start + (0U - shared_address(start)) % kRingAlignment);
  if (static_cast<int>(threadIdx.x) < args.stages) {
    ring[threadIdx.x].filled.init(kWarpSize + 1);
    ring[threadIdx.x].emptied.init(T::kWarps);
    fence_async_proxy();
  }
  __syncthreads();
  wait_for_previous_kernel();
  allow_next_kernel();

  const RingCursor<Stage> at(ring, args.stages);
  const int warp = shuffle(warp_index(), 0);
  if (warp == T::kWarps) return ExpertFetcher<T>(args, at).run();
  multiply_passes<T>(args, warp, at);
#endif
}

template <typename T>
int ring_stages(const Gpu& gpu) {
  constexpr int kReservedBytes = 1024;  // for each block, by the driver
  constexpr int kNextKernelBytes = 2048;
  const int block_bytes = (gpu.max_shared_bytes + kReservedBytes - kNextKernelBytes) / T::kResidentBlocks;
  return (block_bytes - kReservedBytes - kRingAlignment) / int{sizeof(typename T::Stage)};
}

template <typename T>
void run_streamed_experts(const Gpu& gpu, const ExpertsArgs& args, std::byte* scratch) {
  const ExpertWork work = lay_out_expert_work(args, T::kTokens, scratch);
  const int blocks = gpu.sm_count * T::kResidentBlocks;
  // Longer items spare tickets, and shorter ones end the kernel more evenly.
  const bool has_many_passes = work.max_groups * ceil_div(down_layout(args.shape).strips, T::kWarps) > 8 * blocks;
  const StreamArgs stream{.gate_up = gate_up_product(args, work),
                          .down = down_product(args, work),
                          .queue = work.queue,
                          .strips_done = work.strips_done,
                          .stages = ring_stages<T>(gpu),
                          .down_passes = has_many_passes ? 2 : 1};
  const int shared_bytes = stream.stages * sizeof(typename T::Stage) + kRingAlignment;
  group_pairs(gpu, args, work, /*prefetches=*/true);
  launch(gpu, streamed_experts_kernel<T>, {.grid = {blocks}, .block = {T::kThreads}, .shared_bytes = shared_bytes},
         stream);
  combine_pairs(gpu, args, work);
}

template <typename T>
void add_streamed_kernel(std::string_view name, const Gpu& gpu, const ExpertsArgs& args, ExpertKernels& kernels) {
  constexpr int kLeastColumns = T::kLeastPanels * kPanelTiles * kTileColumns;
  const ExpertShape& shape = args.shape;
  const bool widths_suit = shape.width % kLeastColumns == 0 && shape.inner % kLeastColumns == 0;
  if (shape.format == ExpertFormat::kMxfp4 && widths_suit && ring_stages<T>(gpu) >= 2) {
    kernels.push_back({name, run_streamed_experts<T>});
  }
}

}  // namespace moat::gpu
