// A block for each row. residual.h has the method.
#include "backend/gpu/portable/residual.h"

#include <stdexcept>

#include "backend/gpu/portable/portable_ops.h"

namespace moat::gpu {
namespace {

constexpr int kVectors = 2;

template <int kMaxThreads>
struct BlockTeam {
  static constexpr int kMaxScoreParts = kMaxThreads / kWarpSize;
  static_assert(kMaxScoreParts <= kMaxTeamWarps);

  __device__ int thread() const { return threadIdx.x; }
  __device__ int threads() const { return blockDim.x; }
  __device__ int score_parts() const { return threads() / kWarpSize; }
  template <typename Partials>
  __device__ const auto* team_scores(const Partials& partials) const {
    return partials.scores;
  }
  template <typename Partials>
  __device__ void total_scores(int /*round*/, Partials& /*partials*/) const {
    __syncthreads();
  }
  __device__ void share_squares(int /*round*/, float* place, float sum) const {
    if (lane_index() == 0) *place = sum;
    __syncthreads();
  }
};

template <int kSources, int kMaxThreads>
__global__ __launch_bounds__(kMaxThreads) void residual_kernel(ResidualArgs args, int lookahead_rows) {
  __shared__ ResidualPartials<kSources> partials;
  allow_next_kernel();
  ResidualRow<kSources, kVectors, BlockTeam<kMaxThreads>> row(args, blockIdx.x, {}, partials);
  row.prepare(lookahead_rows);
  row.run();
}

template <int kSources, int kMaxThreads = 512>
void launch_residual(const Gpu& gpu, const ResidualArgs& args) {
  const int threads = round_up(ceil_div(args.sum.cols, kVectors * kVectorValues), kWarpSize);
  if (threads > kMaxThreads) throw std::length_error("The model is too wide for the GPU's residual kernel");
  launch(gpu, residual_kernel<kSources, kMaxThreads>, {.grid = {args.sum.rows}, .block = {threads}}, args,
         residual_lookahead_rows(args));
}

}  // namespace

void PortableOps::residual(const ResidualArgs& args) {
  note_kernel("residual", "portable");
  if (args.blocks == 0) return launch_residual<1, kMaxBlockThreads>(gpu(), args);
  if (args.blocks <= 4) return launch_residual<5>(gpu(), args);
  if (args.blocks <= 8) return launch_residual<9>(gpu(), args);
  launch_residual<1 + kMaxBankBlocks>(gpu(), args);
}

}  // namespace moat::gpu
