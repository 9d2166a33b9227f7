// A cluster for each row, since one SM takes microseconds to read and weigh a row of every source. portable/residual.h
// has the method.
#include "backend/gpu/sm90/residual.h"

#include "backend/gpu/portable/residual.h"
#include "backend/gpu/sm90/cluster_sends.h"

namespace moat::gpu::sm90 {
namespace {

constexpr int kMinColumns = 1024;
constexpr int kMaxColumns = 8192;
constexpr int kMaxBlocks = 8;  // of the bank
// With so few, the kernel starts long before its inputs are ready, and its code has left the caches since last time.
constexpr int kMaxDryRunRows = 32;
constexpr int kMinPairedRows = 96;
constexpr int kMinPairedSources = 7;

// Few rows are spread widely, for the sake of latency. Many rows of many sources go to pairs of blocks, whose threads
// hold twice as much, so that more rows fit in the registers at once.
template <int kVectorsEach>
struct Spread {
  static constexpr int kVectors = kVectorsEach;
  static constexpr int kMaxThreads = 128 * kVectors;
  static constexpr int kMaxClusterBlocks = kMaxColumns / (kMaxThreads * kVectors * kVectorValues);
};

template <typename Shape, int kSources>
struct ClusterTeam {
  using Partials = ResidualPartials<kSources>;
  static constexpr int kMaxScoreParts = Shape::kMaxClusterBlocks;

  struct Shared {
    Mbarrier rounds[4];
    alignas(8) typename Partials::Scores block_scores[kMaxScoreParts];
  };

  Shared& shared;

  __device__ static int block_threads() { return Shape::kVectors == 1 ? Shape::kMaxThreads : blockDim.x; }
  __device__ int thread() const { return blockIdx.x * block_threads() + threadIdx.x; }
  __device__ int threads() const { return gridDim.x * block_threads(); }
  __device__ int score_parts() const { return gridDim.x; }
  __device__ const auto* team_scores(const Partials& /*partials*/) const { return shared.block_scores; }

  __device__ void expect(int round) const {
    const int floats = round % 2 == 0 ? score_parts() * 2 * kSources : threads() / kWarpSize;
    shared.rounds[round].init(1);
    shared.rounds[round].arrive_expecting(floats * sizeof(float));
  }

  // A thread for each score and each block that gets it.
  __device__ void total_scores(int round, const Partials& partials) const {
    constexpr int kSends = 2 * kSources * kMaxScoreParts;
    __syncthreads();
#pragma unroll
    for (int first = 0; first < kSends; first += Shape::kMaxThreads) {
      const int score = (first + threadIdx.x) / kMaxScoreParts;
      const int block = threadIdx.x % kMaxScoreParts;
      if (score >= 2 * kSources || block >= score_parts()) break;
      float sum = 0;
#pragma unroll
      for (int warp = 0; warp < Shape::kMaxThreads / kWarpSize; ++warp) {
        sum += warp * kWarpSize < block_threads() ? partials.scores[warp][score] : 0;
      }
      send_to_block(block, &shared.block_scores[blockIdx.x][score], sum, shared.rounds[round]);
    }
    shared.rounds[round].wait(0);
  }

  __device__ void share_squares(int round, float* place, float sum) const {
    if (lane_index() < score_parts()) send_to_block(lane_index(), place, sum, shared.rounds[round]);
    shared.rounds[round].wait(0);
  }
};

constexpr int most_registers(int vectors, int sources, bool runs_dry) {
  if (runs_dry || vectors > 1) return 128;
  return sources <= 3 ? 56 : sources <= 5 ? 64 : sources <= 7 ? 80 : 96;
}

template <int kVectors, int kSources, bool kRunsDry>
__global__ __maxnreg__(most_registers(kVectors, kSources, kRunsDry)) void residual_kernel(ResidualArgs args,
                                                                                          int lookahead_rows) {
  using Team = ClusterTeam<Spread<kVectors>, kSources>;
  __shared__ ResidualPartials<kSources> partials;
  __shared__ typename Team::Shared shared;
  allow_next_kernel();
  const Team team{shared};
  if (threadIdx.x == 0) {
    for (int round = 0; round < (kRunsDry ? 4 : 2); ++round) team.expect(round);
  }
  announce_barriers();
  ResidualRow<kSources, kVectors, Team> row(args, blockIdx.y, team, partials);
  row.prepare(lookahead_rows);
  await_barriers();
#pragma unroll 1
  for (int runs_left = kRunsDry ? 2 : 1; runs_left > 0; --runs_left) row.run(runs_left > 1);
}

template <int kVectors, int kSources, bool kRunsDry>
void launch_kernel(const Gpu& gpu, const ResidualArgs& args) {
  constexpr int kMaxThreads = Spread<kVectors>::kMaxThreads;
  const int all_threads = ceil_div(args.sum.cols, kVectors * kVectorValues);
  const int blocks = std::max(ceil_div(all_threads, kMaxThreads), 2);
  const int threads = kVectors == 1 ? kMaxThreads : round_up(ceil_div(all_threads, blocks), kWarpSize);
  launch(gpu, residual_kernel<kVectors, kSources, kRunsDry>,
         {.grid = {blocks, args.sum.rows}, .block = {threads}, .cluster = {blocks}}, args,
         residual_lookahead_rows(args));
}

template <int kSources>
void launch_for(const Gpu& gpu, const ResidualArgs& args) {
  if (args.sum.rows <= kMaxDryRunRows) return launch_kernel<1, kSources, true>(gpu, args);
  if constexpr (kSources >= kMinPairedSources) {
    if (args.sum.rows >= kMinPairedRows) return launch_kernel<2, kSources, false>(gpu, args);
  }
  launch_kernel<1, kSources, false>(gpu, args);
}

}  // namespace

bool cluster_residual_suits(const Gpu& /*gpu*/, const ResidualArgs& args) {
  return args.blocks > 0 && args.blocks <= kMaxBlocks && args.sum.cols > kMinColumns && args.sum.cols <= kMaxColumns &&
         args.sum.rows <= 65535;
}

// A source that is absent costs as much as one that is there.
void cluster_residual(const Gpu& gpu, const ResidualArgs& args) {
  if (args.blocks <= 2) return launch_for<3>(gpu, args);
  if (args.blocks <= 4) return launch_for<5>(gpu, args);
  if (args.blocks <= 6) return launch_for<7>(gpu, args);
  launch_for<1 + kMaxBlocks>(gpu, args);
}

}  // namespace moat::gpu::sm90
