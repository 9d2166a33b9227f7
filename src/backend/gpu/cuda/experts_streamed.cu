// The kernel of expert_stream.h with mma.sync, which up to 16 tokens a group is as fast as wgmma.
#include "backend/gpu/cuda/expert_kernels.h"
#include "backend/gpu/cuda/expert_stream.h"

namespace moat::gpu {
namespace {

// A newer GPU can run code that was built for sm_80, where the kernel is empty.
#ifdef __CUDA_ARCH_LIST__
constexpr bool kIsBuilt = std::max({__CUDA_ARCH_LIST__}) >= 900;
#else
constexpr bool kIsBuilt = true;
#endif

template <int Tokens, int Warps, int StageTiles, int ResidentBlocks>
struct Tiling : StreamTiling<Tokens, (Tokens > 32 ? 16 : 8), Warps, StageTiles, ResidentBlocks, 128> {
  static constexpr int kLeastPanels = 1;

  template <int kTokenTiles>
  __device__ static void settle(StripSums<kTokenTiles>& /*sums*/) {}

  template <int kCount, typename Stage, int kTokenTiles>
  __device__ __forceinline__ static void multiply(const RingCursor<Stage>& at, const StageOffsets& own, int first_panel,
                                                  StripSums<kTokenTiles>& sums) {
#pragma unroll
    for (int tile = 0; tile < kCount * kPanelTiles; ++tile) {
      const TileOperands weights = own.weights(at, first_panel * kPanelTiles + tile);
      const int panel = first_panel + tile / kPanelTiles;
#pragma unroll
      for (int j = 0; j < kTokenTiles; ++j) {
        uint32_t input[4];
        ldmatrix(input,
                 at.template at<uint4>(own.inputs[tile % kPanelTiles]) + (panel * Tokens + 8 * j) * kPanelRowVectors);
#pragma unroll
        for (int i = 0; i < 4; ++i) {
          mma_bf16(sums.values[i % 2][j], weights.registers[i / 2][i % 2], input[i / 2 * 2], input[i / 2 * 2 + 1]);
        }
      }
    }
  }
};

}  // namespace

void add_streamed_experts(const Gpu& gpu, const ExpertsArgs& args, ExpertKernels& kernels) {
  if (!kIsBuilt || gpu.compute_capability < 90) return;
  add_streamed_kernel<Tiling<8, 4, 12, 2>>("mma streamed 8 long", gpu, args, kernels);
  add_streamed_kernel<Tiling<8, 4, 4, 4>>("mma streamed 8", gpu, args, kernels);
  add_streamed_kernel<Tiling<16, 4, 4, 4>>("mma streamed 16", gpu, args, kernels);
  add_streamed_kernel<Tiling<32, 8, 4, 2>>("mma streamed 32", gpu, args, kernels);
  add_streamed_kernel<Tiling<64, 12, 4, 1>>("mma streamed 64", gpu, args, kernels);
}

}  // namespace moat::gpu
