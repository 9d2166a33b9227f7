// The kernel of cuda/expert_stream.h with wgmma, for short prefills. Weights are widened in registers as its first
// operand, and a group's tokens are its second, in shared memory.
#include "backend/gpu/cuda/expert_stream.h"
#include "backend/gpu/sm90/experts.h"
#include "backend/gpu/sm90/wgmma_widths.h"

namespace moat::gpu::sm90 {
namespace {

// Two blocks share an SM, so that one multiplies while the other stores. That leaves 96 registers for a thread, and
// above 48 tokens too few to overlap one product with the next.
template <int Tokens>
struct Tiling : StreamTiling<Tokens, 8, 2 * kWarpgroupWarps, 4, 2, kPanelAlignment> {
  static constexpr int kLeastPanels = Tiling::kPanels;  // with a second path, the compiler serialises the products

  template <int kTokenTiles>
  __device__ __forceinline__ static void settle(StripSums<kTokenTiles>& sums) {
    pin(sums.values[0]);
    pin(sums.values[1]);
  }

  // Each half of a tile is widened while the one before it is multiplied, if there are registers for that.
  template <int kCount, typename Stage, int kTokenTiles>
  __device__ __forceinline__ static void multiply(const RingCursor<Stage>& at, const StageOffsets& own,
                                                  int /*first_panel*/, StripSums<kTokenTiles>& sums) {
    fence_async_proxy();
    const Descriptor inputs = describe_panel(at.stage().inputs);
#pragma unroll
    for (int tile = 0; tile < kCount * kPanelTiles; ++tile) {
      TileOperands weights = own.weights(at, tile);
#pragma unroll
      for (int half = 0; half < 2; ++half) {
        const Descriptor columns = inputs + step_offset<uint4[Tokens][kPanelRowVectors]>(2 * tile + half);
        pin(weights.registers[half]);
        wgmma_fence();
        wgmma_add(sums.values[0], weights.registers[half][0], columns);
        wgmma_add(sums.values[1], weights.registers[half][1], columns);
        wgmma_commit();
        wgmma_wait<(kTokenTiles <= 5 ? 1 : 0)>();
      }
    }
    wgmma_wait<0>();
  }
};

}  // namespace

void add_streamed_experts(const Gpu& gpu, const ExpertsArgs& args, ExpertKernels& kernels) {
  add_streamed_kernel<Tiling<48>>("wgmma streamed 48", gpu, args, kernels);
  add_streamed_kernel<Tiling<56>>("wgmma streamed 56", gpu, args, kernels);
}

}  // namespace moat::gpu::sm90
