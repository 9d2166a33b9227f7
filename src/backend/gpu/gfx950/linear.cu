// Dense bf16 products. Weights are the first operand, so a lane's sum is four adjacent outputs of one row.
#include "backend/gpu/gfx950/gfx950_ops.h"
#include "backend/gpu/gfx950/lds.h"
#include "backend/gpu/portable/linear_output.h"

namespace moat::gpu {
namespace gfx950 {
namespace {

// Takes the corner of a tile.
__device__ __forceinline__ void store_tile(const LinearArgs& args, int row, int column, Quad sum) {
  row += group_lane();
  column += 4 * lane_group();
  if (row >= args.input.rows) return;
  const bool is_aligned = (reinterpret_cast<uintptr_t>(args.out.data) / sizeof(Bf16) | args.out.stride) % 4 == 0;
  if (!args.out_f32 && !args.accumulate && is_aligned && column + 4 <= args.weight.rows) {
    store(&args.out.at(row, column), narrow_bf16(sum));
    return;
  }
#pragma unroll 1
  for (int i = 0; i < 4 && column + i < args.weight.rows; ++i) store_product(args, row, column + i, sum[i]);
}

__device__ __forceinline__ const Bf16* clamped_row(const Matrix<const Bf16>& matrix, int row) {
  return matrix.row(min(row, matrix.rows - 1));
}

constexpr int kSkinnyWaves = 8;
constexpr int kMaxSkinnyRows = 64;

struct Products {
  LinearArgs parts[Ops::kMaxSharedInputLinears];
  int32_t first_blocks[Ops::kMaxSharedInputLinears];
};

// For few rows, where only the weights' bytes count. A block has kStrips tiles of weight rows, and its waves share out
// the columns, so that even a small product keeps many loads in flight. Operands go straight to registers.
template <int kBands, int kStrips, int kBatch>
__global__ __launch_bounds__(kSkinnyWaves* kWarpSize, 2) void skinny_linear_kernel(const Products products) {
  __shared__ Quad partials[kBands * kStrips][kSkinnyWaves][kWarpSize];
  begin_kernel();
  const int block = static_cast<int>(blockIdx.x);
  const int part = block >= products.first_blocks[2] ? 2 : block >= products.first_blocks[1] ? 1 : 0;
  const LinearArgs& args = products.parts[part];
  const int first_row = static_cast<int>(blockIdx.y) * kBands * kTile;
  const int first_weight = (block - products.first_blocks[part]) * kStrips * kTile;

  const Bf16* rows[kStrips + kBands];
#pragma unroll
  for (int i = 0; i < kStrips + kBands; ++i) {
    rows[i] = i < kStrips ? clamped_row(args.weight, first_weight + i * kTile + group_lane())
                          : clamped_row(args.input, first_row + (i - kStrips) * kTile + group_lane());
  }

  constexpr int kRoundColumns = kSkinnyWaves * kPanelColumns;
  Quad sums[kBands * kStrips] = {};
  for (int first = wave() * kPanelColumns; first < args.input.cols; first += kBatch * kRoundColumns) {
    Operand operands[2 * kBatch][kStrips + kBands];
#pragma unroll
    for (int k = 0; k < 2 * kBatch; ++k) {
      const int column = first + k / 2 * kRoundColumns + k % 2 * kOperandColumns + lane_group() * kVectorValues;
#pragma unroll
      for (int i = 0; i < kStrips + kBands; ++i)
        operands[k][i] = load<Operand>(or_zeros(rows[i], column, args.input.cols));
    }
    keep_loads_together();
#pragma unroll
    for (int k = 0; k < 2 * kBatch; ++k) {
#pragma unroll
      for (int t = 0; t < kBands * kStrips; ++t) {
        sums[t] = mfma_bf16(operands[k][t % kStrips], operands[k][kStrips + t / kStrips], sums[t]);
      }
    }
  }

#pragma unroll
  for (int t = 0; t < kBands * kStrips; ++t) partials[t][wave()][lane_index()] = sums[t];
  __syncthreads();
  const int tile = wave();
  if (tile >= kBands * kStrips) return;
  Quad sum = {};
#pragma unroll
  for (int w = 0; w < kSkinnyWaves; ++w) sum += partials[tile][w][lane_index()];
  store_tile(args, first_row + tile / kStrips * kTile, first_weight + tile % kStrips * kTile, sum);
}

template <int kBands, int kStrips, int kBatch>
void launch_skinny(const Gpu& gpu, std::span<const LinearArgs> parts) {
  Products products{};
  int32_t blocks = 0;
  for (size_t i = 0; i < Ops::kMaxSharedInputLinears; ++i) {
    products.first_blocks[i] = blocks;
    if (i >= parts.size()) continue;
    products.parts[i] = parts[i];
    blocks += ceil_div(parts[i].weight.rows, kStrips * kTile);
  }
  launch(gpu, skinny_linear_kernel<kBands, kStrips, kBatch>,
         {.grid = {blocks, ceil_div(parts[0].input.rows, kBands * kTile)}, .block = {kSkinnyWaves * kWarpSize}},
         products);
}

void skinny_linears(const Gpu& gpu, std::span<const LinearArgs> parts) {
  const int rows = parts[0].input.rows;
  if (rows <= kTile) return launch_skinny<1, 1, 4>(gpu, parts);
  if (rows <= 2 * kTile) return launch_skinny<2, 1, 3>(gpu, parts);
  launch_skinny<4, 2, 1>(gpu, parts);
}

// For many rows. A block has kSide rows of the input and of the weights, which pass through the LDS 64 columns at a
// time. Its waves are two along the input by the rest along the weights. Two waves share each SIMD, so that one
// multiplies while the other reads.
template <int kSide, int kWaves, int kStages>
__global__ __launch_bounds__(kWaves* kWarpSize, 8 / kWaves) void tiled_linear_kernel(const LinearArgs args) {
  constexpr int kBands = kSide / 2 / kTile;
  constexpr int kStrips = kSide / (kWaves / 2) / kTile;
  constexpr int kRounds = kSide / kCopyRows / kWaves;
  struct Stage {
    Panel<kSide> input;
    Panel<kSide> weight;
  };
  __shared__ Stage stages[kStages];
  begin_kernel();

  // A die's 32 compute units get a patch of 4 x 8 blocks, which shares the most operands.
  constexpr int kPatchRows = 4;
  const int block = block_by_die(32);
  const int stripe_blocks = kPatchRows * ceil_div(args.weight.rows, kSide);
  const int stripe_rows = min(kPatchRows, ceil_div(args.input.rows, kSide) - block / stripe_blocks * kPatchRows);
  const int first_row = (block / stripe_blocks * kPatchRows + block % stripe_blocks % stripe_rows) * kSide;
  const int first_weight = block % stripe_blocks / stripe_rows * kSide;
  const int wave_row = wave() % 2 * kBands * kTile;
  const int wave_weight = wave() / 2 * kStrips * kTile;

  const int first_copied = wave() * kRounds * kCopyRows;
  const Bf16* input_rows[kRounds];
  const Bf16* weight_rows[kRounds];
#pragma unroll
  for (int round = 0; round < kRounds; ++round) {
    const int row = first_copied + round * kCopyRows + copied_row();
    input_rows[round] = clamped_row(args.input, first_row + row);
    weight_rows[round] = clamped_row(args.weight, first_weight + row);
  }
  const auto fetch = [&](int step, Stage& stage) {
    const int column = step * kPanelColumns + copied_column();
#pragma unroll
    for (int round = 0; round < kRounds; ++round) {
      stage.input.copy(first_copied + round * kCopyRows, or_zeros(input_rows[round], column, args.input.cols));
      stage.weight.copy(first_copied + round * kCopyRows, or_zeros(weight_rows[round], column, args.input.cols));
    }
  };
  Quad sums[kBands][kStrips] = {};
  pipeline<2 * kRounds>(stages, ceil_div(args.input.cols, kPanelColumns), fetch, [&](int /*step*/, const Stage& stage) {
    // For each half of the columns, the weights' operands come first and are kept.
    constexpr int kOperands = kStrips + kBands;
    Operand weights[kStrips];
    read_ahead<2 * kOperands, kStrips + 2>(
        [&](int i) {
          const int tile = i % kOperands;
          return tile < kStrips ? stage.weight.operand(wave_weight + tile * kTile, i / kOperands)
                                : stage.input.operand(wave_row + (tile - kStrips) * kTile, i / kOperands);
        },
        [&](int i, Operand operand) {
          const int band = i % kOperands - kStrips;
          if (band < 0) {
            weights[i % kOperands] = operand;
            return;
          }
#pragma unroll
          for (int s = 0; s < kStrips; ++s) sums[band][s] = mfma_bf16(weights[s], operand, sums[band][s]);
        });
  });
#pragma unroll
  for (int t = 0; t < kBands * kStrips; ++t) {
    store_tile(args, first_row + wave_row + t / kStrips * kTile, first_weight + wave_weight + t % kStrips * kTile,
               sums[t / kStrips][t % kStrips]);
  }
}

// Declines if the blocks would leave over a third of the GPU idle.
template <int kSide, int kWaves, int kStages>
bool try_tiled(const Gpu& gpu, const LinearArgs& args) {
  const int32_t blocks = ceil_div(args.input.rows, kSide) * ceil_div(args.weight.rows, kSide);
  if (args.input.rows <= std::max(kSide / 2, kMaxSkinnyRows) || 3 * blocks < 2 * gpu.sm_count) return false;
  launch(gpu, tiled_linear_kernel<kSide, kWaves, kStages>, {.grid = {blocks}, .block = {kWaves * kWarpSize}}, args);
  return true;
}

}  // namespace
}  // namespace gfx950

void Gfx950Ops::linear(const LinearArgs& args) {
  if (gfx950::try_tiled<256, 8, 2>(gpu(), args)) return note_kernel("linear", "mfma 256 x 256");
  if (gfx950::try_tiled<128, 4, 2>(gpu(), args)) return note_kernel("linear", "mfma 128 x 128");
  if (gfx950::try_tiled<64, 4, 4>(gpu(), args)) return note_kernel("linear", "mfma 64 x 64");
  note_kernel("linear", "mfma skinny");
  gfx950::skinny_linears(gpu(), {&args, 1});
}

void Gfx950Ops::linears(std::span<const LinearArgs> products) {
  if (products.empty() || products[0].input.rows > gfx950::kMaxSkinnyRows) return Ops::linears(products);
  note_kernel("linears", "mfma skinny");
  gfx950::skinny_linears(gpu(), products);
}

}  // namespace moat::gpu
