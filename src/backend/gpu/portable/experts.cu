// Routed experts in plain arithmetic. They read the checkpoint's own layout, so packing is a copy.
#include "backend/gpu/portable/expert_groups.h"
#include "backend/gpu/portable/portable_ops.h"
#include "backend/gpu/portable/tile_product.h"
#include "ops/scratch.h"

namespace moat::gpu {
namespace {

enum class Projection { kGate, kUp, kDown };

__global__ void copy_kernel(const uint4* source, uint4* target, int64_t count) {
  begin_kernel();
  const int64_t index = int64_t{blockIdx.x} * blockDim.x + threadIdx.x;
  if (index < count) target[index] = source[index];
}

// The eight weights from `index` of a row-major matrix.
__device__ Float8 load_weights(const ExpertShape& shape, const std::byte* expert, Projection projection,
                               int64_t index) {
  index += static_cast<int>(projection) * shape.matrix_values();
  if (shape.format == ExpertFormat::kBf16) return load_float8(reinterpret_cast<const Bf16*>(expert) + index);
  const uint32_t codes = reinterpret_cast<const uint32_t*>(expert)[index / kVectorValues];
  const float scale = mxfp4_scale(static_cast<uint8_t>(expert[3 * shape.matrix_bytes() + index / kMxfp4Block]));
  Float8 values;
#pragma unroll
  for (int i = 0; i < kVectorValues; ++i) values[i] = mxfp4_value(codes >> (4 * i)) * scale;
  return values;
}

// Rows of the weight tile alternate between gate and up, so a thread has both halves of each activation.
__global__ void gate_up_kernel(ExpertsArgs args, ExpertWork work) {
  wait_for_previous_kernel();
  allow_next_kernel();
  const ExpertGroup group = work.groups[blockIdx.x];
  if (group.count == 0) return;
  const int row = fetched_tile_row();
  const int first_column = blockIdx.y * kProductTile / 2;
  const Bf16* input = row < group.count ? args.input.row(work.rows[group.first + row]) : nullptr;
  const Projection projection = row % 2 == 0 ? Projection::kGate : Projection::kUp;
  const int64_t first_weight = int64_t{first_column + row / 2} * args.shape.width;
  const ProductPatch patch = tile_product(
      group.count, args.shape.width, [&](int column) { return input ? load_float8(input + column) : Float8{}; },
      [&](int column) { return load_weights(args.shape, group.expert, projection, first_weight + column); });
#pragma unroll
  for (int i = 0; i < kProductPatch; ++i) {
    const int member = ProductPatch::first_input() + i;
    if (member >= group.count) break;
    Bf16* out = &work.activated.at(group.first + member, first_column + ProductPatch::first_weight() / 2);
    *reinterpret_cast<uint32_t*>(out) = pack_bf16(fast_activation(args.activation, patch.sums[i][0], patch.sums[i][1]),
                                                  fast_activation(args.activation, patch.sums[i][2], patch.sums[i][3]));
  }
}

__global__ void down_kernel(ExpertShape shape, ExpertWork work) {
  begin_kernel();
  const ExpertGroup group = work.groups[blockIdx.x];
  if (group.count == 0) return;
  const int row = fetched_tile_row();
  const int first_column = blockIdx.y * kProductTile;
  const int64_t first_weight = int64_t{min(first_column + row, shape.width - 1)} * shape.inner;
  const ProductPatch patch = tile_product(
      group.count, shape.inner,
      [&](int column) {
        return row < group.count ? load_float8(&work.activated.at(group.first + row, column)) : Float8{};
      },
      [&](int column) { return load_weights(shape, group.expert, Projection::kDown, first_weight + column); });
  const int column = first_column + ProductPatch::first_weight();
#pragma unroll
  for (int i = 0; i < kProductPatch; ++i) {
    const int member = ProductPatch::first_input() + i;
    if (member >= group.count || column >= shape.width) break;
    *reinterpret_cast<uint2*>(&work.outputs.at(group.first + member, column)) = {
        pack_bf16(patch.sums[i][0], patch.sums[i][1]), pack_bf16(patch.sums[i][2], patch.sums[i][3])};
  }
}

}  // namespace

void PortableOps::pack_experts(const PackExpertsArgs& args) {
  note_kernel("pack_experts", "portable");
  constexpr int kThreads = 256;
  const int64_t vectors = args.count * args.shape.bytes() / int64_t{sizeof(uint4)};
  launch(gpu(), copy_kernel, {.grid = {static_cast<int32_t>(ceil_div(vectors, kThreads))}, .block = {kThreads}},
         reinterpret_cast<const uint4*>(args.source), reinterpret_cast<uint4*>(args.target), vectors);
}

void PortableOps::experts(const ExpertsArgs& args) {
  note_kernel("experts", "portable");
  const ExpertShape& shape = args.shape;
  const ExpertWork work =
      lay_out_expert_work(args, kProductTile, scratch(experts_scratch_bytes(shape, args.ids.rows, args.ids.cols)));
  const Extent block{kProductThreads};
  group_pairs(gpu(), args, work);
  launch(gpu(), gate_up_kernel, {.grid = {work.max_groups, 2 * shape.inner / kProductTile}, .block = block}, args,
         work);
  launch(gpu(), down_kernel, {.grid = {work.max_groups, ceil_div(shape.width, kProductTile)}, .block = block}, shape,
         work);
  combine_pairs(gpu(), args, work);
}

}  // namespace moat::gpu
