// The products on either side of absorbed attention. A warp takes 128 x 32 of one head's weights into registers while
// the previous kernel still runs, and then applies them to bands of rows, read straight from global memory.
//
// Both axes are permuted so that every access is a vector. A lane holds inputs 8 (lane % 4) to 8 (lane % 4) + 7 of each
// run of 32, in both operands. Column g of sum n is output 4g + n, which leaves a lane with eight neighbouring outputs.
#include <algorithm>

#include "backend/gpu/cuda/cuda_ops.h"
#include "backend/gpu/cuda/fragments.h"
#include "backend/gpu/portable/mla_expansion.h"

namespace moat::gpu {
namespace {

constexpr int kWarps = 4;
constexpr int kThreads = kWarps * kWarpSize;
constexpr int kWarpInputs = 128;
constexpr int kWarpOutputs = 32;
constexpr int kRunInputs = 32;
constexpr int kRuns = kWarpInputs / kRunInputs;
constexpr int kSums = kWarpOutputs / 8;
constexpr int kAbsorbBlocks = kMlaLatentDim / (kWarps * kWarpOutputs);  // of a head
constexpr int kOutputBlocks = kMlaHeadDim / kWarpOutputs;

__device__ __forceinline__ int own_vector() { return lane_index() % 4 * kVectorValues; }
__device__ __forceinline__ int own_outputs() { return lane_index() / 4 * kSums; }

struct WarpWeights {
  uint4 bits[kRuns][kSums];

  // From [output][input].
  __device__ __forceinline__ void load(const Bf16* corner) {
#pragma unroll
    for (int run = 0; run < kRuns; ++run) {
#pragma unroll
      for (int n = 0; n < kSums; ++n) {
        bits[run][n] = load_streaming(corner + (own_outputs() + n) * kMlaLatentDim + run * kRunInputs + own_vector());
      }
    }
  }

  // From [input][output].
  __device__ __forceinline__ void load_transposed(const Bf16* corner) {
#pragma unroll
    for (int run = 0; run < kRuns; ++run) {
      uint2 rows[kVectorValues];
#pragma unroll
      for (int i = 0; i < kVectorValues; ++i) {
        const int input = run * kRunInputs + own_vector() + i;
        rows[i] = *reinterpret_cast<const uint2*>(corner + input * kMlaLatentDim + own_outputs());
      }
#pragma unroll
      for (int n = 0; n < kSums; ++n) {
        const auto pair = [&](int i) {
          return prmt(n < 2 ? rows[i].x : rows[i].y, n < 2 ? rows[i + 1].x : rows[i + 1].y,
                      n % 2 == 0 ? 0x5410 : 0x7632);
        };
        bits[run][n] = {pair(0), pair(2), pair(4), pair(6)};
      }
    }
  }

  // Gives outputs own_vector() onwards, for the lane's two rows of the band.
  __device__ __forceinline__ void multiply(const Matrix<const Bf16>& input, int first_row, int first_column,
                                           Float8 (&out)[2]) const {
    uint4 inputs[kRuns][2] = {};
#pragma unroll
    for (int half = 0; half < 2; ++half) {
      const int row = first_row + fragment_row(half);
      if (row >= input.rows) continue;
#pragma unroll
      for (int run = 0; run < kRuns; ++run) {
        inputs[run][half] = load16(&input.at(row, first_column + run * kRunInputs + own_vector()));
      }
    }
    float sums[kSums][4] = {};
#pragma unroll
    for (int run = 0; run < kRuns; ++run) {
      const uint4 upper = inputs[run][0];
      const uint4 lower = inputs[run][1];
#pragma unroll
      for (int n = 0; n < kSums; ++n) {
        mma_bf16(sums[n], {upper.x, lower.x, upper.y, lower.y}, bits[run][n].x, bits[run][n].y);
        mma_bf16(sums[n], {upper.z, lower.z, upper.w, lower.w}, bits[run][n].z, bits[run][n].w);
      }
    }
#pragma unroll
    for (int n = 0; n < kSums; ++n) {
#pragma unroll
      for (int i = 0; i < 4; ++i) out[i / 2][i % 2 * kSums + n] = sums[n][i];
    }
  }
};

__device__ __forceinline__ void copy_shared_part(const MlaAbsorbArgs& args, int head) {
  constexpr int kRowThreads = kMlaSharedDim / kVectorValues;
  static_assert(kRowThreads * kBandRows == kThreads);
  const int column = threadIdx.x % kRowThreads * kVectorValues;
  for (int row = blockIdx.z * kBandRows + threadIdx.x / kRowThreads; row < args.query.rows;
       row += gridDim.z * kBandRows) {
    store16(&args.out.at(row, head * kMlaCacheDim + kMlaLatentDim + column),
            load16(&args.query.at(row, head * kMlaQueryDim + kMlaHeadDim + column)));
  }
}

// A block's warps have different outputs. One more block for each head copies the shared part.
__global__ __launch_bounds__(kThreads) void mla_absorb_kernel(MlaAbsorbArgs args) {
  allow_next_kernel();
  const int head = blockIdx.y;
  if (blockIdx.x == kAbsorbBlocks) {
    // mla_output may start too late to fetch these in good time.
    constexpr int kValues = kMlaHeadDim * kMlaLatentDim / kThreads;
    if (blockIdx.z == 0)
      prefetch_l2(value_weight(args.expansion, head) + threadIdx.x * kValues, kValues * sizeof(Bf16));
    wait_for_previous_kernel();
    copy_shared_part(args, head);
    return;
  }
  const int first_output = (blockIdx.x * kWarps + warp_index()) * kWarpOutputs;
  WarpWeights weights;
  weights.load_transposed(key_weight(args.expansion, head) + first_output);
  wait_for_previous_kernel();

  for (int first_row = blockIdx.z * kBandRows; first_row < args.query.rows; first_row += gridDim.z * kBandRows) {
    Float8 out[2];
    weights.multiply(args.query, first_row, head * kMlaQueryDim, out);
#pragma unroll
    for (int half = 0; half < 2; ++half) {
      const int row = first_row + fragment_row(half);
      if (row >= args.query.rows) continue;
      store_float8(&args.out.at(row, head * kMlaCacheDim + first_output + own_vector()), out[half]);
    }
  }
}

// A block's warps have different inputs. Warps 0 and 1 add up the upper and the lower rows of a band.
__global__ __launch_bounds__(kThreads) void mla_output_kernel(MlaOutputArgs args) {
  __shared__ float partial_sums[kWarps][2][kVectorValues][kWarpSize];
  allow_next_kernel();
  const int head = blockIdx.y;
  const int first_input = warp_index() * kWarpInputs;
  WarpWeights weights;
  weights.load(value_weight(args.expansion, head) + blockIdx.x * kWarpOutputs * kMlaLatentDim + first_input);
  wait_for_previous_kernel();

  const int column = head * kMlaHeadDim + blockIdx.x * kWarpOutputs + own_vector();
  for (int first_row = blockIdx.z * kBandRows; first_row < args.latent.rows; first_row += gridDim.z * kBandRows) {
    const int row = first_row + fragment_row(warp_index());
    const bool stores = warp_index() < 2 && row < args.latent.rows;
    const uint4 gate_bits = stores && args.gate ? load16(&args.gate.at(row, column)) : uint4{};
    Float8 sums[2];
    weights.multiply(args.latent, first_row, head * kMlaLatentDim + first_input, sums);
#pragma unroll
    for (int i = 0; i < 2 * kVectorValues; ++i) {
      partial_sums[warp_index()][i / kVectorValues][i % kVectorValues][lane_index()] =
          sums[i / kVectorValues][i % kVectorValues];
    }
    __syncthreads();
    if (stores) {
      const Float8 gate = unpack_bf16(gate_bits);
      Float8 out{};
#pragma unroll
      for (int i = 0; i < kVectorValues; ++i) {
        for (const auto& partial : partial_sums) out[i] += partial[warp_index()][i][lane_index()];
        if (args.gate) out[i] *= fast_sigmoid(gate[i]);
      }
      store_float8(&args.out.at(row, column), out);
    }
    __syncthreads();
  }
}

// Enough blocks to fill the GPU once. Past that, a block takes more bands for the weights that it has loaded.
LaunchShape launch_shape(const Gpu& gpu, int head_blocks, int heads, int rows) {
  constexpr int kBlocksPerSm = 4;
  const int groups = std::max(kBlocksPerSm * gpu.sm_count / (head_blocks * heads), 1);
  return {.grid = {head_blocks, heads, std::min(ceil_div(rows, kBandRows), groups)}, .block = {kThreads}};
}

}  // namespace

void CudaOps::mla_absorb(const MlaAbsorbArgs& args) {
  note_kernel("mla_absorb", "mma");
  launch(gpu(), mla_absorb_kernel, launch_shape(gpu(), kAbsorbBlocks + 1, args.heads, args.query.rows), args);
}

void CudaOps::mla_output(const MlaOutputArgs& args) {
  note_kernel("mla_output", "mma");
  launch(gpu(), mla_output_kernel, launch_shape(gpu(), kOutputBlocks, args.heads, args.latent.rows), args);
}

}  // namespace moat::gpu
