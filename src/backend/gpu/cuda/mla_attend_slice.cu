// A block has one head of some consecutive rows. The last rows see the most keys, so their blocks start first.
#include "backend/gpu/cuda/cuda_ops.h"
#include "backend/gpu/cuda/flash.h"
#include "backend/gpu/cuda/mla_slice.h"
#include "backend/gpu/sm90/mla.h"

namespace moat::gpu {
namespace {

using Band = FlashBand<kMlaQueryDim, kMlaHeadDim>;

constexpr int kWarps = 4;
constexpr int kThreads = kWarps * kWarpSize;
constexpr int kBlockRows = kWarps * kBandRows;

__global__ __launch_bounds__(kThreads) void mla_attend_slice_kernel(MlaAttendSliceArgs args) {
  begin_kernel();
  const int head = blockIdx.x;
  const int block_row = (gridDim.y - 1 - blockIdx.y) * kBlockRows;
  const int band_row = block_row + warp_index() * kBandRows;

  Band band;
#pragma unroll
  for (int half = 0; half < 2; ++half) {
    const int row = band_row + fragment_row(half);
    if (row < args.query.rows) band.set_query(half, &args.query.at(row, head * kMlaQueryDim), visible_keys(args, row));
  }
  resume_band(band.softmax, args, band_row, head);

  const int keys = visible_keys(args, min(block_row + kBlockRows, args.query.rows) - 1);
  band.attend(0, ceil_div(keys, kFlashKeys), kMlaScoreScale * kLog2E, [&](Band::Stage& stage, int tile) {
    const int first = tile * kFlashKeys;
    const Bf16* own = &args.key_value.at(first, head * 2 * kMlaHeadDim);
    copy_tile<kThreads, kMlaHeadDim>(stage.keys, 0, own, args.key_value.stride, keys - first);
    copy_tile<kThreads, kMlaSharedDim>(stage.keys, kMlaHeadDim, args.shared_key.row(first), args.shared_key.stride,
                                       keys - first);
    copy_tile<kThreads, kMlaHeadDim>(stage.values, 0, own + kMlaHeadDim, args.key_value.stride, keys - first);
  });
  store_band(band.softmax, args, band_row, head);
}

}  // namespace

void CudaOps::mla_attend_slice(const MlaAttendSliceArgs& args) {
  if constexpr (kBuiltWithSm90) {
    if (use_sm90_) {
      note_kernel("mla_attend_slice", "wgmma");
      sm90::mla_attend_slice(gpu(), args);
      return;
    }
  }
  note_kernel("mla_attend_slice", "mma");
  launch(gpu(), mla_attend_slice_kernel,
         {.grid = {args.heads, ceil_div(args.query.rows, kBlockRows)},
          .block = {kThreads},
          .shared_bytes = Band::kSharedBytes},
         args);
}

}  // namespace moat::gpu
