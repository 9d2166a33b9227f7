// A cluster for each row, since one SM takes microseconds to read and weigh a row of every source. Warps send their
// partial sums straight to each block's shared memory, and a block waits only until its own copy is complete.
#include "backend/gpu/sm90/residual.h"

#include "backend/gpu/cuda/ptx.h"
#include "backend/gpu/portable/residual.h"

namespace moat::gpu::sm90 {
namespace {

constexpr int kThreads = 128;
constexpr int kBlockColumns = kThreads * kVectorValues;
constexpr int kMaxClusterBlocks = 8;
constexpr int kMaxBlocks = 8;  // of the bank
// With so few, the kernel starts long before its inputs are ready, and its code has left the caches since last time.
constexpr int kMaxDryRunRows = 16;

struct ClusterTeam {
  static constexpr int kMaxWarps = kMaxClusterBlocks * kThreads / kWarpSize;

  uint64_t* rounds;  // a barrier for each, which counts the bytes that arrive

  __device__ int thread() const { return blockIdx.x * kThreads + threadIdx.x; }
  __device__ int threads() const { return gridDim.x * kThreads; }

  __device__ void expect(int round, int floats_per_warp) const {
    const uint32_t barrier = shared_address(rounds + round);
    const int bytes = threads() / kWarpSize * floats_per_warp * static_cast<int>(sizeof(float));
    asm volatile("mbarrier.init.shared::cta.b64 [%0], 1;" ::"r"(barrier) : "memory");
    asm volatile("mbarrier.arrive.expect_tx.shared::cta.b64 _, [%0], %1;" ::"r"(barrier), "r"(bytes) : "memory");
  }

  __device__ void share(int round, float* place, float value) const {
#pragma unroll
    for (int block = 0; block < kMaxClusterBlocks; ++block) {
      if (block >= static_cast<int>(gridDim.x)) break;
      asm volatile(
          "{ .reg .b32 place, barrier;\n"
          "mapa.shared::cluster.u32 place, %0, %2;\n"
          "mapa.shared::cluster.u32 barrier, %1, %2;\n"
          "st.async.weak.shared::cluster.mbarrier::complete_tx::bytes.b32 [place], %3, [barrier]; }" ::"r"(
              shared_address(place)),
          "r"(shared_address(rounds + round)), "r"(block), "r"(__float_as_uint(value))
          : "memory");
    }
  }

  __device__ void finish_round(int round) const {
    asm volatile(
        "{ .reg .pred done;\n"
        "again: mbarrier.try_wait.parity.shared::cta.b64 done, [%0], 0;\n"
        "@!done bra again; }" ::"r"(shared_address(rounds + round))
        : "memory");
  }
};

template <int kSources, bool kRunsDry>
__global__ __launch_bounds__(kThreads, kRunsDry       ? 4
                                       : kSources > 5 ? 5
                                                      : 8) void residual_kernel(ResidualArgs args, int lookahead_rows) {
  __shared__ ResidualPartials<kSources> partials;
  __shared__ uint64_t rounds[4];
  allow_next_kernel();
  const ClusterTeam team{rounds};
  if (threadIdx.x == 0) {
    for (int round = 0; round < (kRunsDry ? 4 : 2); ++round) team.expect(round, round % 2 == 0 ? 2 * kSources : 1);
    asm volatile("fence.mbarrier_init.release.cluster;" ::: "memory");
  }
  asm volatile("barrier.cluster.arrive.relaxed;" ::: "memory");
  ResidualRow<kSources, 1, ClusterTeam> row(args, blockIdx.y, team, partials);
  row.prepare(lookahead_rows);
  asm volatile("barrier.cluster.wait;" ::: "memory");
#pragma unroll 1
  for (int runs_left = kRunsDry ? 2 : 1; runs_left > 0; --runs_left) row.run(runs_left > 1);
}

template <int kSources>
auto* kernel_for(const ResidualArgs& args) {
  return args.sum.rows <= kMaxDryRunRows ? residual_kernel<kSources, true> : residual_kernel<kSources, false>;
}

}  // namespace

bool cluster_residual_suits(const Gpu& /*gpu*/, const ResidualArgs& args) {
  return args.blocks > 0 && args.blocks <= kMaxBlocks && args.sum.cols > kBlockColumns &&
         args.sum.cols <= kMaxClusterBlocks * kBlockColumns && args.sum.rows <= 65535;
}

void cluster_residual(const Gpu& gpu, const ResidualArgs& args) {
  const int blocks = ceil_div(args.sum.cols, kBlockColumns);
  auto* kernel = args.blocks <= 4 ? kernel_for<5>(args) : kernel_for<1 + kMaxBlocks>(args);
  launch(gpu, kernel, {.grid = {blocks, args.sum.rows}, .block = {kThreads}, .cluster = {blocks}}, args,
         residual_lookahead_rows(args));
}

}  // namespace moat::gpu::sm90
