// A block has one head of 128 rows, and two blocks fill a compute unit's LDS. The last rows see the most keys, so their
// blocks start first.
#include "backend/gpu/gfx950/flash.h"
#include "backend/gpu/gfx950/gfx950_ops.h"

namespace moat::gpu {
namespace gfx950 {
namespace {

constexpr int kWaves = 4;
constexpr int kBands = 2;
constexpr int kBlockRows = kWaves * kBands * kTile;
constexpr int kKeys = 64;

using SliceFlash = Flash<kMlaQueryDim, kMlaHeadDim, kBands>;

struct SliceStage {
  Panel<kKeys> keys[3];  // the last is the shared key
  Panel<kKeys> values[2];
};

__device__ __forceinline__ int visible_keys(const MlaAttendSliceArgs& args, int row) {
  return max(0, min(args.query_position + row + 1 - args.key_position, args.key_value.rows));
}

// The earlier slices act as one key, whose score is their log-sum-exp and whose value is their result.
__device__ __forceinline__ void resume(SliceFlash::Band& band, const MlaAttendSliceArgs& args, int row, int head) {
  band.reference = args.log_sum_exp.at(row, head) * kLog2E;
  band.total = 0.25F;  // in each of the row's four lanes
#pragma unroll
  for (int t = 0; t < SliceFlash::kValueTiles; ++t) {
    band.values[t] = load<Quad>(&args.partial.at(row, head * kMlaHeadDim + t * kTile + 4 * lane_group()));
  }
#pragma unroll
  for (Quad& tile : band.values) wait_for_load(tile);
}

__device__ __forceinline__ void store_band(SliceFlash::Band& band, const MlaAttendSliceArgs& args, int row, int head) {
  const float log2_total = band.finish();
  if (row >= args.query.rows) return;
  const int column = head * kMlaHeadDim + 4 * lane_group();
  if (!args.is_last()) {
#pragma unroll
    for (int t = 0; t < SliceFlash::kValueTiles; ++t) store(&args.partial.at(row, column + t * kTile), band.values[t]);
    if (lane_group() == 0) args.log_sum_exp.at(row, head) = log2_total * kLn2;
    return;
  }
  if (args.gate) {
#pragma unroll
    for (int t = 0; t < SliceFlash::kValueTiles; ++t)
      band.values[t] *= load_gates(&args.gate.at(row, column + t * kTile));
  }
#pragma unroll
  for (int t = 0; t < SliceFlash::kValueTiles; ++t)
    store(&args.out.at(row, column + t * kTile), narrow_bf16(band.values[t]));
}

__global__ __launch_bounds__(kWaves* kWarpSize, 2) void mla_slice_kernel(const MlaAttendSliceArgs args) {
  constexpr int kRounds = kKeys / kCopyRows / kWaves;
  __shared__ SliceStage stages[2];
  begin_kernel();
  const int head = static_cast<int>(blockIdx.x);
  const int block_row = static_cast<int>(gridDim.y - 1 - blockIdx.y) * kBlockRows;
  const int wave_row = block_row + wave() * kBands * kTile;

  SliceFlash flash;
#pragma unroll
  for (int b = 0; b < kBands; ++b) {
    const int row = min(wave_row + b * kTile + group_lane(), args.query.rows - 1);
    flash.bands[b].set_query(&args.query.at(row, head * kMlaQueryDim));
    flash.bands[b].visible = visible_keys(args, row);
    if (!args.is_first()) resume(flash.bands[b], args, row, head);
  }

  const int keys = visible_keys(args, min(block_row + kBlockRows, args.query.rows) - 1);
  const int wave_keys = wave_row < args.query.rows ? min(keys, visible_keys(args, wave_row + kBands * kTile - 1)) : 0;
  const int first_copied = wave() * kCopyRows;
  const auto fetch = [&](int step, SliceStage& stage) {
#pragma unroll
    for (int round = 0; round < kRounds; ++round) {
      const int row = round * kWaves * kCopyRows + first_copied;
      const int key = min(step * kKeys + row + copied_row(), args.key_value.rows - 1);
      const Bf16* own = &args.key_value.at(key, head * 2 * kMlaHeadDim + copied_column());
#pragma unroll
      for (int p = 0; p < 2; ++p) {
        stage.keys[p].copy(row, own + p * kPanelColumns);
        stage.values[p].copy(row, own + kMlaHeadDim + p * kPanelColumns);
      }
      stage.keys[2].copy(row, &args.shared_key.at(key, copied_column()));
    }
  };
  pipeline<5 * kRounds>(stages, ceil_div(keys, kKeys), fetch, [&](int step, const SliceStage& stage) {
#pragma unroll 1
    for (int row = 0; row < min(kKeys, wave_keys - step * kKeys); row += SliceFlash::kKeys) {
      flash.attend(stage.keys, stage.values, row, step * kKeys + row, kMlaScoreScale * kLog2E);
    }
  });
#pragma unroll
  for (int b = 0; b < kBands; ++b) store_band(flash.bands[b], args, wave_row + b * kTile + group_lane(), head);
}

}  // namespace
}  // namespace gfx950

void Gfx950Ops::mla_attend_slice(const MlaAttendSliceArgs& args) {
  note_kernel("mla_attend_slice", "mfma");
  launch(gpu(), gfx950::mla_slice_kernel,
         {.grid = {args.heads, ceil_div(args.query.rows, gfx950::kBlockRows)}, .block = {gfx950::kWaves * kWarpSize}},
         args);
}

}  // namespace moat::gpu
