// The products on either side of absorbed attention. A wave has 16 outputs of one head, for 16 rows.
#include "backend/gpu/gfx950/gfx950_ops.h"
#include "backend/gpu/gfx950/lds.h"
#include "backend/gpu/portable/mla_expansion.h"

namespace moat::gpu {
namespace gfx950 {
namespace {

constexpr int kAbsorbWaves = kPanelColumns / kTile;

__device__ __forceinline__ int own_row() { return static_cast<int>(blockIdx.z) * kTile + group_lane(); }

// The sum runs down the weights' rows, so they pass through the LDS to be transposed.
__global__ __launch_bounds__(kAbsorbWaves* kWarpSize) void mla_absorb_kernel(const MlaAbsorbArgs args) {
  __shared__ Panel<kMlaHeadDim> weights;
  begin_kernel();
  const int first_column = static_cast<int>(blockIdx.x) * kPanelColumns;
  const Bf16* source = key_weight(args.expansion, blockIdx.y) + first_column + copied_column();
  for (int row = wave() * kCopyRows; row < kMlaHeadDim; row += kAbsorbWaves * kCopyRows) {
    weights.copy(row, source + (row + copied_row()) * kMlaLatentDim);
  }
  const Bf16* query = &args.query.at(min(own_row(), args.query.rows - 1), blockIdx.y * kMlaQueryDim + 4 * lane_group());
  HalfOperand own[kMlaHeadDim / kTile];
#pragma unroll
  for (int t = 0; t < kMlaHeadDim / kTile; ++t) own[t] = load<HalfOperand>(query + t * kTile);
  const auto shared = load<HalfOperand>(query + kMlaHeadDim + wave() * kTile);
  wait_for_copies<0>();
  __syncthreads();

  Quad sum = {};
#pragma unroll
  for (int t = 0; t < kMlaHeadDim / kTile; t += 2) {
    sum = mfma_bf16(weights.transposed_operand(t * kTile, wave()), join(own[t], own[t + 1]), sum);
  }
  if (own_row() >= args.query.rows) return;
  Bf16* out = &args.out.at(own_row(), blockIdx.y * kMlaCacheDim + wave() * kTile + 4 * lane_group());
  store(out + first_column, narrow_bf16(sum));
  if (first_column == 0) store(out + kMlaLatentDim, shared);
}

__global__ __launch_bounds__(kWarpSize) void mla_output_kernel(const MlaOutputArgs args) {
  constexpr int kSteps = kMlaLatentDim / kOperandColumns;
  begin_kernel();
  const int first_output = static_cast<int>(blockIdx.x) * kTile;
  const Bf16* weights = value_weight(args.expansion, blockIdx.y) + (first_output + group_lane()) * kMlaLatentDim;
  const Bf16* latent = &args.latent.at(min(own_row(), args.latent.rows - 1), blockIdx.y * kMlaLatentDim);
  Operand operands[kSteps][2];
#pragma unroll
  for (int k = 0; k < kSteps; ++k) {
    const int column = k * kOperandColumns + lane_group() * kVectorValues;
    operands[k][0] = load<Operand>(weights + column);
    operands[k][1] = load<Operand>(latent + column);
  }
  keep_loads_together();
  Quad sum = {};
#pragma unroll
  for (int k = 0; k < kSteps; ++k) sum = mfma_bf16(operands[k][0], operands[k][1], sum);

  if (own_row() >= args.latent.rows) return;
  const int column = static_cast<int>(blockIdx.y) * kMlaHeadDim + first_output + 4 * lane_group();
  if (args.gate) sum *= load_gates(&args.gate.at(own_row(), column));
  store(&args.out.at(own_row(), column), narrow_bf16(sum));
}

}  // namespace
}  // namespace gfx950

void Gfx950Ops::mla_absorb(const MlaAbsorbArgs& args) {
  note_kernel("mla_absorb", "mfma");
  const Extent grid{kMlaLatentDim / gfx950::kPanelColumns, args.heads, ceil_div(args.query.rows, gfx950::kTile)};
  launch(gpu(), gfx950::mla_absorb_kernel, {.grid = grid, .block = {gfx950::kAbsorbWaves * kWarpSize}}, args);
}

void Gfx950Ops::mla_output(const MlaOutputArgs& args) {
  note_kernel("mla_output", "mfma");
  const Extent grid{kMlaHeadDim / gfx950::kTile, args.heads, ceil_div(args.latent.rows, gfx950::kTile)};
  launch(gpu(), gfx950::mla_output_kernel, {.grid = grid, .block = {kWarpSize}}, args);
}

}  // namespace moat::gpu
