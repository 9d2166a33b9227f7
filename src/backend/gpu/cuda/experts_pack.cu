// Rewrites experts in the layout of expert_tiles.h. A warp makes one tile.
#include "backend/gpu/cuda/cuda_ops.h"
#include "backend/gpu/cuda/expert_tiles.h"

namespace moat::gpu {
namespace {

constexpr int kWarps = 8;

// Where a tile's values start in each of a lane's four rows, counted through gate, up and down.
__device__ void find_rows(const ExpertShape& shape, int tile, int64_t (&starts)[4]) {
  const bool is_down = tile >= down_layout(shape).first_tile;
  const StripLayout layout = is_down ? down_layout(shape) : gate_up_layout(shape);
  const int64_t strip = (tile - layout.first_tile) / layout.strip_tiles;
  const int column = (tile - layout.first_tile) % layout.strip_tiles * kTileColumns;
  const int group = lane_index() / 4;
#pragma unroll
  for (int i = 0; i < 4; ++i) {
    starts[i] =
        column + (is_down ? 2 * shape.matrix_values() + (strip * kStripRows + 4 * group + i) * shape.inner
                          : i % 2 * shape.matrix_values() + (strip * kStripRows / 2 + 2 * group + i / 2) * shape.width);
  }
}

// Calls make(pair, half, columns) for each operand, where columns[r] is the first of register r's two values.
template <typename Make>
__device__ void for_each_operand(const int64_t (&starts)[4], Make make) {
#pragma unroll
  for (int i = 0; i < 4; ++i) {
    const int64_t first = starts[i / 2 * 2] + i % 2 * 16 + lane_index() % 4 * 2;
    const int64_t second = starts[i / 2 * 2 + 1] + i % 2 * 16 + lane_index() % 4 * 2;
    const int64_t columns[4] = {first, second, first + 8, second + 8};
    make(i / 2, i % 2, columns);
  }
}

__device__ void pack_tile(const ExpertShape& /*shape*/, const std::byte* expert, const int64_t (&starts)[4],
                          Bf16Tile& tile) {
  const auto* pairs = reinterpret_cast<const uint32_t*>(expert);
  for_each_operand(starts, [&](int pair, int half, const int64_t (&at)[4]) {
    tile.registers[half][pair][lane_index()] = {pairs[at[0] / 2], pairs[at[1] / 2], pairs[at[2] / 2], pairs[at[3] / 2]};
  });
}

__device__ void pack_tile(const ExpertShape& shape, const std::byte* expert, const int64_t (&starts)[4],
                          Mxfp4Tile& tile) {
  const auto* pairs = reinterpret_cast<const uint8_t*>(expert);
  uint32_t words[2][2];
  for_each_operand(starts, [&](int pair, int half, const int64_t (&at)[4]) {
    words[pair][half] = Mxfp4Tile::pack_codes({pairs[at[0] / 2], pairs[at[1] / 2], pairs[at[2] / 2], pairs[at[3] / 2]});
  });
  tile.codes[lane_index()] = {words[0][0], words[0][1], words[1][0], words[1][1]};
  if (lane_index() % 4 != 0) return;
  const auto scale = [&](int row) -> uint32_t { return pairs[3 * shape.matrix_bytes() + starts[row] / kMxfp4Block]; };
  tile.scales[lane_index() / 4] = Mxfp4Tile::pack_scales({scale(0), scale(1), scale(2), scale(3)});
}

template <typename Tile>
__global__ void pack_kernel(PackExpertsArgs args, int tiles) {
  begin_kernel();
  const int tile = blockIdx.x * kWarps + warp_index();
  if (tile >= tiles) return;
  const int64_t offset = blockIdx.y * args.shape.bytes();
  int64_t starts[4];
  find_rows(args.shape, tile, starts);
  pack_tile(args.shape, args.source + offset, starts, reinterpret_cast<Tile*>(args.target + offset)[tile]);
}

}  // namespace

void CudaOps::pack_experts(const PackExpertsArgs& args) {
  note_kernel("pack_experts", "mma tiles");
  const int tiles = gate_up_layout(args.shape).tiles() + down_layout(args.shape).tiles();
  launch(gpu(), args.shape.format == ExpertFormat::kBf16 ? pack_kernel<Bf16Tile> : pack_kernel<Mxfp4Tile>,
         {.grid = {ceil_div(tiles, kWarps), args.count}, .block = {kWarps * kWarpSize}}, args, tiles);
}

}  // namespace moat::gpu
